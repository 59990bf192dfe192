"""Errors and answers as HTTP responses."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from headstart.infra import metrics
from headstart.schemas.answers import Answer, TextPiece
from headstart.schemas.errors import HeadstartError, Overloaded, Unauthorized, Unavailable
from headstart.schemas.mutations import OnText

Asking = Callable[[OnText | None], Awaitable[Answer]]


def json_response(model: BaseModel, status: int = 200) -> Response:
    return Response(model.model_dump_json(), status, media_type="application/json")


def error_response(error: HeadstartError) -> Response:
    response = json_response(error.reply(), error.status)
    metrics.REFUSALS.labels(error.code).inc()
    if isinstance(error, Unavailable | Overloaded):
        response.headers["Retry-After"] = "1"
    if isinstance(error, Unauthorized):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def answer_response(request: Request, ask: Asking, stream: bool) -> Response:
    """Gives up the work if the client hangs up. A stream starts late enough for an early error to get its status."""
    events: asyncio.Queue[str | None] = asyncio.Queue()
    asking = asyncio.ensure_future(ask(events.put_nowait if stream else None))
    asking.add_done_callback(lambda _: events.put_nowait(None))
    hang_up = asyncio.ensure_future(request.receive())
    hang_up.add_done_callback(lambda _: asking.cancel())
    try:
        first = await events.get()
    except asyncio.CancelledError:
        hang_up.cancel()
        raise
    if first is None:
        hang_up.cancel()
        if asking.cancelled():
            raise Unavailable("the client hung up")
        answer = asking.result()
        if not stream:
            return json_response(answer)

    async def rest(text: str | None) -> AsyncIterator[str]:
        sent = 0
        try:
            while text is not None:
                yield server_sent("text", TextPiece(text=text))
                sent += len(text)
                text = await events.get()
            if not asking.cancelled():
                if unsent := asking.result().answer[sent:]:
                    yield server_sent("text", TextPiece(text=unsent))
                yield server_sent("answer", asking.result())
        except HeadstartError as error:
            yield server_sent("error", error.reply())
        finally:
            hang_up.cancel()

    return event_stream(rest(first))


def event_stream(chunks: AsyncIterator[str]) -> Response:
    # The second header keeps nginx from holding events back.
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, media_type="text/event-stream", headers=headers)


def server_sent(name: str, data: BaseModel, number: int | None = None) -> str:
    return ("" if number is None else f"id: {number}\n") + f"event: {name}\ndata: {data.model_dump_json()}\n\n"
