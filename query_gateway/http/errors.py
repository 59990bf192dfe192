"""Errors as HTTP responses, in our form or in OpenAI's."""

import re
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from headstart.cluster.responses import json_response
from headstart.infra import metrics
from headstart.schemas.errors import HeadstartError, InvalidInput, Overloaded, TooLong, Unauthorized, Unavailable

OPENAI_PATHS = b"/v1/chat/", b"/v1/models"
_PARAMETER = re.compile(r"(?:body: )?([\w.]+): ")


def openai_error(error: HeadstartError) -> dict[str, object]:
    named = _PARAMETER.match(str(error))
    detail = {
        "message": str(error),
        "type": "server_error" if error.status >= 500 else "invalid_request_error",
        "param": named[1] if named and error.status == 422 else None,
        "code": "context_length_exceeded" if isinstance(error, TooLong) else error.code,
    }
    return {"error": detail}


def error_response(error: HeadstartError, raw_path: bytes) -> Response:
    if raw_path.startswith(OPENAI_PATHS):
        response = json_response(openai_error(error), 400 if error.status == 422 else error.status)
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
            refusal.code, refusal.status = HTTPStatus(error.status_code).name.lower(), error.status_code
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
