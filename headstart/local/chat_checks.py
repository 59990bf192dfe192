"""Checks that a model's tokenizer and template are served as their makers meant."""

from collections.abc import Iterator
from typing import Any, Literal

from headstart.chat.service.plan import Planner
from headstart.engine.model.constraints import Matcher
from headstart.engine.model.loader import Model
from headstart.schemas.chat import ChatRequest, named_tool
from headstart.schemas.errors import HeadstartError

Status = Literal["ok", "warn", "FAIL"]
Finding = tuple[Status, str]

SYSTEM, QUESTION, LEAD_IN = "You watch prices.", "Over  two days:\n  SPY 501.5 €\n\nWhich way?", "Overall, it went"
ARGUMENTS = {"type": "object", "properties": {"symbol": {"enum": ["SPY"]}}, "required": ["symbol"]}
TOOL = {"type": "function", "function": {"name": "price", "description": "Gives a price.", "parameters": ARGUMENTS}}
LONGEST_CALL = 200


class ChatChecks:
    def __init__(self, model: Model) -> None:
        self._model, self._tokenizer, self._planner = model, model.tokenizer, Planner(model)

    def findings(self) -> Iterator[Finding]:
        for check in (self._ids, self._control, self._histories, self._tools, self._reasoning):
            try:
                yield check()
            except HeadstartError as error:
                yield "FAIL", str(error)

    def _ids(self) -> Finding:
        tokenizer = self._tokenizer
        if not tokenizer.pretrained.chat_template:
            return "warn", "it has no chat template, so prompts are plain text: prefer an instruct model"
        system = SYSTEM * tokenizer.takes_system
        turns = [_turn("system", system)] * bool(system) + [_turn("user", QUESTION)]
        written = tokenizer.render(turns)
        if self._prompt(turns) != self._own_ids(written):
            return "warn", "a chat's token ids differ from its template's, which may make its replies worse"
        closed = tokenizer.reasoning.closed(written) if tokenizer.reasoning else written
        ours = tokenizer.opening(system, QUESTION) + tokenizer.header(system, LEAD_IN)
        if all(ours != self._own_ids(closed + space + LEAD_IN) for space in ("", " ")):
            return "warn", "a session's token ids differ from its template's, which may make its answers worse"
        return "ok", "token ids are those of its own template"

    def _control(self) -> Finding:
        control = self._tokenizer.control
        unknown = self._tokenizer.pretrained.unk_token_id
        text = "".join(list(control.values())[: self._model.max_context // 64])
        plain, spelt = (
            [token for token in self._prompt([_turn("user", each)]) if token in control and token != unknown]
            for each in ("Hello", text)
        )
        if plain != spelt:
            return "FAIL", "text that spells a control token becomes one: do not give it text that you do not trust"
        return "ok", f"text cannot become one of its {len(control)} control tokens"

    def _histories(self) -> Finding:
        roles = "system", "assistant", "user", "user", "assistant", "system", "user"
        turns = [_turn(role, f"Message {number}.") for number, role in enumerate(roles)]
        written = self._tokenizer.decode(self._prompt(turns))
        if lost := [turn["role"] for turn in turns if turn["content"] not in written]:
            return "warn", f"its template drops a message of the {lost[0]} when roles do not alternate"
        return "ok", "roles may come in any order"

    def _tools(self) -> Finding:
        """Has the grammar write a call, reads that, and sends it back with a result."""
        if self._model.grammar_vocabulary is None:
            return "warn", "its tokenizer allows no structured output, strict tools or forced tools"
        asked = {"messages": [_turn("user", QUESTION)], "tools": [TOOL]}
        plan = self._planner.plan(ChatRequest.model_validate(asked | {"tool_choice": named_tool("price")}))
        assert plan.matcher
        plan.reply.add(call := self._tokenizer.decode(self._shortest(plan.matcher)))
        if not (calls := plan.reply.finish()):
            return "FAIL", f"a forced call cannot be read: {call!r}"
        called = {"role": "assistant", "tool_calls": [{"id": "call_0", "function": calls[0]}]}
        result = _turn("tool", "501.25") | {"tool_call_id": "call_0"}
        if "501.25" not in self._tokenizer.decode(self._prompt([_turn("user", QUESTION), called, result], [TOOL])):
            return "FAIL", "its template drops a tool's result"
        whose = (
            "its own form" if self._planner.prompter.dialect.form else "our form, since its template has none for us"
        )
        return "ok", f"structured output works, and it calls tools in {whose}: {call!r}"

    def _reasoning(self) -> Finding:
        if not (markers := self._tokenizer.reasoning):
            return "ok", "it does not reason before it replies"
        if markers.is_open(self._tokenizer.decode(self._tokenizer.header(SYSTEM))):
            return "FAIL", "the gate would read from inside its reasoning"
        return "ok", f"it can reason, between {markers.start_tag} and {markers.end_tag}; the gate reads outside that"

    def _shortest(self, matcher: Matcher) -> list[int]:
        """Ends as soon as the grammar allows, and until then takes the first token that it allows."""
        tokens: list[int] = []
        while len(tokens) < LONGEST_CALL and self._model.stop_tokens.isdisjoint(allowed := matcher.allowed()):
            tokens.append((matcher.forced() or allowed)[0])
            matcher.add(tokens[-1])
        return tokens

    def _prompt(self, messages: list[dict[str, Any]], tools: list[Any] | None = None) -> tuple[int, ...]:
        request = ChatRequest.model_validate({"messages": messages, "tools": tools})
        return self._planner.prompter.prompt(request).tokens

    def _own_ids(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.pretrained.encode(text, add_special_tokens=False))


def _turn(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}
