"""Results as HTTP responses, whole or streamed. Gateways and workers reply in the same form."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from headstart.infra.background import abandon
from headstart.schemas.answers import Answer, TextPiece
from headstart.schemas.errors import HeadstartError, Unavailable

P = TypeVar("P")
R = TypeVar("R", bound=BaseModel)


class Framing(Generic[P, R]):
    """How work that gives pieces, and then a result, goes over HTTP."""

    def whole(self, result: R) -> Response:
        return json_response(result)

    def piece(self, piece: P) -> str:
        assert isinstance(piece, BaseModel)
        return server_sent("piece", piece)

    def end(self, result: R) -> str:
        return server_sent("result", result)

    def error(self, error: HeadstartError) -> str:
        return server_sent("error", error.reply())


class AnswerFraming(Framing[str, Answer]):
    _sent = 0

    def piece(self, piece: str) -> str:
        self._sent += len(piece)
        return server_sent("text", TextPiece(text=piece))

    def end(self, result: Answer) -> str:
        return (self.piece(unsent) if (unsent := result.answer[self._sent :]) else "") + server_sent("answer", result)


def json_response(model: BaseModel, status: int = 200) -> Response:
    return Response(model.model_dump_json(), status, media_type="application/json")


async def respond(
    request: Request, work: Callable[[Callable[[P], object] | None], Awaitable[R]], framing: Framing[P, R], stream: bool
) -> Response:
    """Gives up the work if the client hangs up. A stream starts late enough for an early error to get its status."""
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

    async def rest(piece: P | None) -> AsyncIterator[str]:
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


def event_stream(chunks: AsyncIterator[str]) -> Response:
    # The second header keeps nginx from holding events back.
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, media_type="text/event-stream", headers=headers)


def server_sent(name: str, data: BaseModel, number: int | None = None) -> str:
    return ("" if number is None else f"id: {number}\n") + f"event: {name}\ndata: {data.model_dump_json()}\n\n"
