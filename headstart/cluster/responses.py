"""Results as HTTP responses, whole or streamed. Gateways and workers reply in the same form."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, TypeVar

import orjson
from fastapi import Request, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import BaseModel

from headstart.infra.tasks.background import abandon
from headstart.schemas.answers import Answer, TextPiece
from headstart.schemas.errors import HeadstartError, Unavailable

P = TypeVar("P")
R = TypeVar("R", bound=BaseModel)


class Framing(Generic[P, R]):
    """How work that gives pieces, and then a result, goes over HTTP."""

    def whole(self, result: R) -> Response:
        return json_response(result)

    def piece(self, piece: P) -> bytes:
        assert isinstance(piece, BaseModel)
        return server_sent("piece", piece)

    def end(self, result: R) -> bytes:
        return server_sent("result", result)

    def error(self, error: HeadstartError) -> bytes:
        return server_sent("error", error.reply())


class AnswerFraming(Framing[str, Answer]):
    _sent = 0

    def piece(self, piece: str) -> bytes:
        self._sent += len(piece)
        return server_sent("text", TextPiece(text=piece))

    def end(self, result: Answer) -> bytes:
        return (self.piece(unsent) if (unsent := result.answer[self._sent :]) else b"") + server_sent("answer", result)


def json_response(body: BaseModel | dict[str, Any], status: int = 200) -> Response:
    content = body.model_dump_json() if isinstance(body, BaseModel) else orjson.dumps(body)
    return Response(content, status, media_type="application/json")


async def respond(
    request: Request, work: Callable[[Callable[[P], object] | None], Awaitable[R]], framing: Framing[P, R], stream: bool
) -> Response:
    """Runs work and replies, whole or streamed, unless the client hangs up. An early error gets its own status."""
    pieces: asyncio.Queue[P | None] = asyncio.Queue()
    working = asyncio.ensure_future(work(pieces.put_nowait if stream else None))
    working.add_done_callback(lambda _: pieces.put_nowait(None))
    hang_up = asyncio.ensure_future(request.receive())
    hang_up.add_done_callback(lambda _: abandon(working))
    try:
        first = await pieces.get()
    except asyncio.CancelledError:
        hang_up.cancel()
        raise
    if first is None:
        hang_up.cancel()
        if working.cancelled():
            raise Unavailable("the client hung up")
        result = working.result()
        if not stream:
            return framing.whole(result)

    async def rest(piece: P | None) -> AsyncIterator[bytes]:
        try:
            while piece is not None:
                yield framing.piece(piece)
                piece = await pieces.get()
            if not working.cancelled():
                yield framing.end(working.result())
        except HeadstartError as error:
            yield framing.error(error)
        finally:
            hang_up.cancel()

    return event_stream(rest(first))


def event_stream(chunks: AsyncIterator[bytes]) -> Response:
    # The second header keeps nginx from holding events back.
    return EventSourceResponse(chunks, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


def server_sent(name: str, data: BaseModel, number: int | None = None) -> bytes:
    return format_sse_event(event=name, data_str=data.model_dump_json(), id=None if number is None else str(number))
