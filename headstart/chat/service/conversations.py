"""The conversations whose cells a worker keeps. Clients send their whole history, so none holds any state of record."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from headstart.chat.rules.sampling import Logits
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin
from headstart.infra.tasks import clock
from headstart.sessions.prompt.branches import Tokens

MAX_CONVERSATIONS = 1024
# Each is as long as the vocabulary.
MAX_READY = 64


@dataclass(eq=False)
class Conversation:
    conversation_id: str | None
    history: Tokens
    """What its next prompt should start with."""
    used_at: float = 0
    turns_under_way: int = 0
    ahead: Job | None = None
    ready: tuple[Tokens, Logits] | None = None
    """A prompt that was sent early, and the distribution of its first token."""

    @property
    def pin(self) -> Pin:
        return Pin(self, spare=self.conversation_id is None, with_text=True)

    def pin_ahead(self, *, with_text: bool = False) -> Pin:
        return Pin((self, "ahead"), spare=True, with_text=with_text)

    def invalidate(self) -> None:
        if self.ahead:
            self.ahead.cancel()
        self.ahead = self.ready = None


class Conversations:
    def __init__(self, engine: Engine, lifetime: float) -> None:
        self._engine = engine
        self._lifetime = lifetime
        self._held: dict[Conversation, None] = {}  # least recently used first

    def __contains__(self, conversation: Conversation) -> bool:
        return conversation in self._held

    def find(self, conversation_id: str | None, prompt: Tokens) -> Conversation:
        """With no id, it finds the one that the prompt continues. A wrong guess costs time, and changes no token."""
        candidates = (
            each
            for each in self._held
            if each.conversation_id == conversation_id and (conversation_id or _continues(prompt, each))
        )
        found = max(candidates, key=lambda each: len(each.history), default=None) or Conversation(
            conversation_id, prompt
        )
        self._touch(found)
        for extra in [each for each in self._held if each.ready][: -MAX_READY + 1]:
            extra.ready = None
        for extra in list(self._held)[:-MAX_CONVERSATIONS]:
            self._let_go_if_quiet(extra)
        return found

    @contextmanager
    def turn(self, conversation: Conversation) -> Iterator[None]:
        conversation.turns_under_way += 1
        try:
            yield
        finally:
            conversation.turns_under_way -= 1
            if conversation in self._held:
                self._touch(conversation)
            else:
                self._free(conversation)

    async def expire(self) -> None:
        for conversation in [each for each in self._held if clock.now() - each.used_at > self._lifetime]:
            self._let_go_if_quiet(conversation)

    def _touch(self, conversation: Conversation) -> None:
        self._held.pop(conversation, None)
        self._held[conversation] = None
        conversation.used_at = clock.now()

    def _let_go_if_quiet(self, conversation: Conversation) -> None:
        if not conversation.turns_under_way:
            del self._held[conversation]
            self._free(conversation)

    def _free(self, conversation: Conversation) -> None:
        conversation.invalidate()
        for pin in (conversation.pin, conversation.pin_ahead()):
            self._engine.forget(pin.key)


def _continues(prompt: Tokens, conversation: Conversation) -> bool:
    history = conversation.history
    ends_alike = prompt[max(0, len(history) - 16) : len(history)] == history[-16:]
    return ends_alike and not conversation.turns_under_way and prompt[: len(history)] == history
