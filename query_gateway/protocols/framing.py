"""What the protocols have in common."""

from abc import ABC, abstractmethod
from typing import Any

import orjson
from fastapi.sse import format_sse_event

from headstart.cluster.responses import Framing
from headstart.schemas.chat_results import ChatResult, Delta


class ChatFraming(Framing[Delta, ChatResult], ABC):
    """Sends what the pieces left out of the result as one more, so a protocol gets all text through `written`."""

    _pieces = _characters = _reasoned = _logprobs = 0

    def piece(self, piece: Delta) -> bytes:
        self._pieces += 1
        self._characters += len(piece.text)
        self._reasoned += len(piece.reasoning)
        self._logprobs += len(piece.logprobs)
        return self.written(piece)

    def end(self, result: ChatResult) -> bytes:
        rest = Delta(
            model=result.model,
            text=result.text[self._characters :],
            reasoning=result.reasoning[self._reasoned :],
            logprobs=result.logprobs[self._logprobs :],
            prompt_tokens=result.usage.prompt_tokens,
            cached_tokens=result.usage.prompt_tokens_details.cached_tokens,
        )
        unsent = rest.text or rest.reasoning or rest.logprobs or not self._pieces
        return (self.piece(rest) if unsent else b"") + self.ended(result)

    @abstractmethod
    def written(self, piece: Delta) -> bytes: ...

    @abstractmethod
    def ended(self, result: ChatResult) -> bytes: ...


def typed_event(kind: str, /, **fields: Any) -> bytes:
    return format_sse_event(event=kind, data_str=orjson.dumps({"type": kind, **fields}).decode())


def own_fields(result: ChatResult) -> dict[str, Any]:
    """Gives what a reply has beyond its protocol."""
    ours = result.window.model_dump(mode="json") if result.window else {}
    ours |= {"draft": result.draft.model_dump()} if result.draft else {}
    return ({"headstart": ours} if ours else {}) | ({} if result.notes is None else {"notes": result.notes})
