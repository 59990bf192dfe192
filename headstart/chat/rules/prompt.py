"""The prompt of a chat, and of the turn after it, both derived from the model's own chat template."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from headstart.chat.rules import turns as rewriting
from headstart.chat.rules.call_form import CallForm
from headstart.chat.rules.dialect import ChatRenderer, Dialect
from headstart.chat.rules.tool_calls import PLAIN_FORM
from headstart.chat.rules.turns import Turn
from headstart.schemas.chat import ChatRequest, Message
from headstart.schemas.errors import InvalidInput, TooLong
from headstart.sessions.prompt.branches import Tokens

# Stands where text that we do not know yet will go. No client can know it.
MARK = f"m{uuid.uuid4().hex}"
NOTES_MARK = f"n{uuid.uuid4().hex}"
LONGEST_TOKEN = 32
# Tokenizing takes hundreds of bytes for each character, so a text that may well be too long is first counted in parts.
USUAL_TOKEN = 4
PART_CHARACTERS = 16_384
# No cut between two parts adds more tokens than this.
TOKENS_A_CUT = 64


@dataclass(frozen=True)
class ChatPrompt:
    tokens: Tokens
    form: CallForm
    """The form of call that it asks for."""
    thinking: bool
    """Whether it ends inside the model's reasoning."""
    notes_at: int = 0


class Prompter:
    def __init__(self, template: ChatRenderer, max_context: int) -> None:
        self._template = template
        self._max_context = max_context

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self._template)

    def prompt(self, request: ChatRequest, trunk: Tokens | None = None, notes: Tokens = ()) -> ChatPrompt:
        """Renders and tokenizes a chat. It may go on from a session's trunk, which ends inside the first user turn.

        Notes open the user's last turn, so that all the turns before it can be reused.
        """
        within = trunk is not None
        markers = self._template.reasoning
        if request.thinks and not markers:
            raise InvalidInput("reasoning_effort: this model does not reason; leave it out, or ask for none")
        messages = list(request.messages)
        if notes and (last := request.last_user_turn) is not None:
            messages[last] = messages[last].model_copy(update={"content": f"{NOTES_MARK}{messages[last].content}"})
        text, form = self._render(request, messages, within)
        if markers and not request.thinks:
            if request.reasoning_effort or request.constrained or request.headstart.prefill:
                text = markers.closed(text)
        elif markers and request.constrained and not markers.is_open(text):
            text += markers.start
        text += self._template.escape(request.headstart.prefill)
        if len(text) > LONGEST_TOKEN * self._max_context:
            raise _too_long(f"{len(text)} characters", self._max_context)
        if len(text) > max(PART_CHARACTERS, USUAL_TOKEN * self._max_context):
            self._refuse_early(text)
        before, marked, after = text.partition(NOTES_MARK)
        if notes and (not marked or NOTES_MARK in after):
            raise InvalidInput("recall: the model's chat template does not write the user's last message exactly once")
        tokens = (trunk or ()) + self._template.encode_rendered(before, continued=within)
        notes_at = len(tokens)
        tokens += notes + self._template.encode_rendered(after, continued=True) if notes else ()
        if not 0 < len(tokens) <= self._max_context:
            raise _too_long(f"{len(tokens)} tokens", self._max_context)
        thinking = bool(markers and not request.headstart.prefill and markers.is_open(text))
        return ChatPrompt(tokens, form, thinking, notes_at)

    def envelope(self, request: ChatRequest, reply: Message) -> Tokens:
        """The next prompt, up to where the tool's result or the user's next words will go.

        The reply is in it as the client will send it back, which may be other tokens than the model wrote.
        """
        following = Message(role="user", content=MARK)
        if reply.tool_calls:
            following = Message(role="tool", content=MARK, tool_call_id=reply.tool_calls[0].id)
        rendered, _ = self._render(request, [*request.messages, reply, following], within=False)
        return self._template.encode_rendered(rendered.partition(MARK)[0])

    def _refuse_early(self, text: str) -> None:
        at_least = 0
        for start in range(0, len(text), PART_CHARACTERS):
            at_least += len(self._template.encode_rendered(text[start : start + PART_CHARACTERS])) - TOKENS_A_CUT
            if at_least > self._max_context:
                raise _too_long(f"at least {at_least} tokens", self._max_context)

    def _render(self, request: ChatRequest, messages: Sequence[Message], within: bool) -> tuple[str, CallForm]:
        template = self._template
        turns = template.escape(list(map(rewriting.turn_of, messages)))
        tools = template.escape(rewriting.described(request.offered))
        for given, offered, form in self._ways(turns, tools, within):
            try:
                rendered = template.render(given, offered, thinking=request.thinks)
                return rendered.partition(MARK)[2] if within else rendered, form
            except InvalidInput as error:
                refusal = error
        raise refusal

    def _ways(
        self, turns: list[Turn], tools: list[Turn], within: bool
    ) -> Iterator[tuple[list[Turn], list[Turn], CallForm]]:
        """Gives the turns as they are, and then as ever more templates take them."""
        dialect = self.dialect
        if not dialect.keeps_later_system:
            turns = rewriting.with_one_system(turns)
        if (form := dialect.form) and not within:
            own = turns if dialect.writes_calls else rewriting.with_calls_as_text(turns, form.marker, "")
            yield own, tools, form
            yield rewriting.alternating(rewriting.with_short_ids(own)), tools, form
        plain = rewriting.as_plain_turns(turns, tools)
        if within or not self._template.takes_system:
            plain = rewriting.without_system(plain, MARK * within)
        yield plain, [], PLAIN_FORM
        yield rewriting.alternating(plain), [], PLAIN_FORM


def _too_long(length: str, max_context: int) -> TooLong:
    return TooLong(
        f"messages: the prompt has {length}, and the model's context or the KV pool holds {max_context} tokens"
    )
