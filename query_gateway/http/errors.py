"""Errors as HTTP responses, in our form, in OpenAI's or in Anthropic's."""

import re
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from headstart.cluster.responses import json_response
from headstart.infra.process import metrics
from headstart.schemas.chat import ANTHROPIC_PREFIX, OPENAI_PREFIXES
from headstart.schemas.errors import HeadstartError, InvalidInput, Overloaded, TooLong, Unauthorized, Unavailable

ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_PARAMETER = re.compile(r"(?:body: )?([\w.]+): ")


def openai_error(error: HeadstartError) -> dict[str, Any]:
    named = _PARAMETER.match(str(error))
    detail = {
        "message": str(error),
        "type": "server_error" if error.status >= 500 else "invalid_request_error",
        "param": named[1] if named and error.status == 422 else None,
        "code": "context_length_exceeded" if isinstance(error, TooLong) else error.code,
    }
    return {"error": detail}


def anthropic_error(error: HeadstartError) -> dict[str, Any]:
    kind = ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # Told so, the SDK's tool runner sends whole histories, which the prefix cache serves as well.
    threaded = isinstance(error, InvalidInput) and ("thread",) in error.locations
    details = {"details": {"error_code": "thread_unsupported_request"}} if threaded else {}
    return {"type": "error", "error": {"type": kind, "code": error.code, "message": str(error), **details}}


def error_response(error: HeadstartError, raw_path: bytes) -> Response:
    if (path := raw_path.decode("latin-1")).startswith((*OPENAI_PREFIXES, ANTHROPIC_PREFIX)):
        in_their_form = anthropic_error if path.startswith(ANTHROPIC_PREFIX) else openai_error
        response = json_response(in_their_form(error), 400 if error.status == 422 else error.status)
    else:
        response = json_response(error.reply(), error.status)
    metrics.REFUSALS.labels(error.code).inc()
    if isinstance(error, Unavailable | Overloaded):
        response.headers["Retry-After"] = "1"
    if isinstance(error, Unauthorized):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def handle_exception(request: Request, error: Exception) -> Response:
    path = request.scope["raw_path"]
    match error:
        case HeadstartError():
            return error_response(error, path)
        case RequestValidationError():
            return error_response(_invalid_input(error), path)
        case HTTPException():
            refusal = HeadstartError(error.detail)
            refusal.code = HTTPStatus(error.status_code).name.lower()
            refusal.status = error.status_code
            response = error_response(refusal, path)
            response.headers.update(error.headers or {})
            return response
    return error_response(HeadstartError("an internal error occurred; the server's log has the details"), path)


def _invalid_input(error: RequestValidationError) -> InvalidInput:
    problems = error.errors()
    if problems[0]["type"] == "json_invalid":
        return InvalidInput(f"body: not valid JSON, at character {problems[0]['loc'][-1]}")
    # A location starts with `body`, `path` or `header`, which only matters when no field follows.
    return InvalidInput.naming({**problem, "loc": problem["loc"][1:] or problem["loc"]} for problem in problems)
