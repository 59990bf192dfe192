"""All that is worked out for a chat before the model runs: its prompt, its grammar, and how to read its reply."""

from dataclasses import dataclass

from headstart.chat.rules.call_form import Parameters
from headstart.chat.rules.grammar import reply_grammar
from headstart.chat.rules.prompt import ChatPrompt, Prompter
from headstart.chat.rules.reasoning import Reasoning
from headstart.chat.rules.reply import Reply
from headstart.chat.rules.tool_calls import CallReader
from headstart.engine.cache.chunks import Injection
from headstart.engine.model.chat_template import ChatTemplate
from headstart.engine.model.constraints import Grammars, Matcher
from headstart.engine.model.loader import Model
from headstart.notes.service.recall import Recalled
from headstart.schemas.chat import ChatRequest
from headstart.schemas.errors import InvalidInput
from headstart.sessions.prompt.branches import Tokens

ANY_ARGUMENTS = {"type": "object"}


@dataclass(frozen=True)
class ChatPlan:
    prompt: Tokens
    matcher: Matcher | None
    reasoning: Reasoning
    reply: Reply
    injection: Injection | None
    notes_at: int
    about_session: bool


class Planner:
    def __init__(self, model: Model) -> None:
        self._template = ChatTemplate(model.tokenizer, model.response_parser)
        self._grammars = Grammars(model.grammar_vocabulary)
        self.prompter = Prompter(self._template, model.max_context)

    def plan(self, request: ChatRequest, trunk: Tokens | None = None, recalled: Recalled | None = None) -> ChatPlan:
        prompt = self.prompter.prompt(request, trunk, recalled.tokens if recalled else ())
        tools: Parameters = {tool.function.name: tool.function.arguments_schema for tool in request.offered}
        matcher = None
        if request.constrained:
            try:
                matcher = self._matcher(request, prompt, tools)
            except InvalidInput:
                tools = self._supported(request)
                matcher = self._matcher(request, prompt, tools)
        calls = CallReader(tools, prompt.form, self._template.response_parser, exact=bool(matcher)) if tools else None
        # A stop string would cut a call that has to be made.
        reply = Reply(() if request.must_call else request.stop, calls)
        reasoning = Reasoning(self._template.reasoning, prompt.thinking)
        injection = recalled.at(prompt.notes_at) if recalled else None
        return ChatPlan(prompt.tokens, matcher, reasoning, reply, injection, prompt.notes_at, trunk is not None)

    def _matcher(self, request: ChatRequest, prompt: ChatPrompt, tools: Parameters) -> Matcher:
        markers = self._template.reasoning if prompt.thinking else None
        grammar = reply_grammar(request, tools, prompt.form, self._template.control, markers)
        return self._grammars.matcher(grammar, request.constrained or "")

    def _supported(self, request: ChatRequest) -> Parameters:
        """Refuses a schema that cannot be kept to. A tool that is not strict may then take any arguments."""
        if request.reply_schema is not None and (problem := self._grammars.problem(request.reply_schema)):
            raise InvalidInput(f"response_format: the schema is not supported: {problem}")
        tools = {}
        for number, function in enumerate(tool.function for tool in request.offered):
            if (problem := self._grammars.problem(function.arguments_schema)) and function.strict:
                raise InvalidInput(f"tools.{number}: the schema of {function.name} is not supported: {problem}")
            tools[function.name] = ANY_ARGUMENTS if problem else function.arguments_schema
        return tools
