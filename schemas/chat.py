"""A request in OpenAI's chat protocol, as far as we speak it. The other protocols are translated into it."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticSerializationError

from headstart.schemas.base import Count, Number, Schema
from headstart.schemas.notes import Recall, RecallAs

STREAM_MODEL_PREFIX = "session:"
MAX_MESSAGES = 4096
MAX_TOOLS = 128
MAX_TOP_LOGPROBS = 20
# This bounds the total length of the schemas that one reply is held to.
MAX_SCHEMA_CHARACTERS = 200_000
NO_ARGUMENTS = {"type": "object", "properties": {}}
OPENAI_HARMLESS = (
    *("user", "metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)

ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,128}$")]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Stops = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=200)]],
    BeforeValidator(lambda stop: [stop] * bool(stop) if isinstance(stop, str) else stop),
    Field(max_length=16),
]

# A route's scope, its limits and the form of its errors go by these paths.
COMPLETIONS = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MODELS = "/v1/models"
MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
POSTED = COMPLETIONS, RESPONSES, MESSAGES, COUNT_TOKENS
"""These take a whole conversation, and change no session."""
OPENAI_PREFIXES = "/v1/chat/", MODELS, RESPONSES
ANTHROPIC_PREFIX = MESSAGES


class Lenient(Schema):
    """Drops what cannot change the answer. Whatever else we do not know is left in, to be refused by its name."""

    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {}
    """The values at which a parameter that we lack changes nothing."""
    HARMLESS: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _without_what_changes_nothing(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: value
            for name, value in given.items()
            if value is not None and name not in cls.HARMLESS and value not in cls.NEUTRAL.get(name, ())
        }


class Echoed(Schema):
    """Clients send our replies back with fields of their own."""

    model_config = ConfigDict(extra="ignore")


class FunctionCall(Echoed):
    name: ToolName
    arguments: str


class ToolCall(Echoed):
    id: str = ""
    type: Literal["function"] = "function"
    function: FunctionCall


def joined_text(content: object, kinds: tuple[str, ...] = ("text",)) -> object:
    if not isinstance(content, list):
        return content
    for part in content:
        if not (isinstance(part, dict) and part.get("type") in kinds and isinstance(part.get("text"), str)):
            raise ValueError(f'only parts such as {{"type": "{kinds[0]}", "text": "…"}} are supported')
    return "\n".join(part["text"] for part in content)


Text = Annotated[str, BeforeValidator(lambda content: joined_text(content))]


class Message(Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | None = None
    tool_calls: list[ToolCall] | None = Field(None, max_length=MAX_TOOLS)
    tool_call_id: str | None = None
    reasoning_content: Annotated[str | None, BeforeValidator(lambda text: text if isinstance(text, str) else None)] = (
        None
    )

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"a {self.role} message needs content, and cannot have tool_calls")
        return self


class Function(Schema):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    @property
    def arguments_schema(self) -> dict[str, Any]:
        return (self.parameters or NO_ARGUMENTS) | {"type": "object"}


class Tool(Schema):
    type: Literal["function"]
    function: Function


class _Named(Schema):
    name: ToolName


class NamedTool(Schema):
    type: Literal["function"]
    function: _Named


def named_tool(name: str | None) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


class NamedSchema(Schema):
    name: str = ""
    description: str | None = None
    value: dict[str, Any] = Field(default_factory=dict, alias="schema")
    strict: bool | None = Field(None, description="The reply is held to the schema either way.")

    model_config = ConfigDict(serialize_by_alias=True)


class ResponseFormat(Schema):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema, and no other, takes a json_schema")
        return self


class StreamOptions(Lenient):
    HARMLESS = ("include_obfuscation",)

    include_usage: bool = False


class Extras(Schema):
    """Our own parameters, which OpenAI's clients send through `extra_body`."""

    reuse: Literal["ahead", "prefix", "none"] = Field("ahead", description="The other two are for comparison.")
    prompt_lookup: bool = True
    draft: Literal["lossless", "parse", "none"] = Field("lossless", description="How a server's draft model is used.")
    draft_threshold: Number | None = Field(
        None, ge=0, le=1, description="How sure PARSE's judge must be of a prefix, beyond what its certificate asks."
    )
    recall_as: RecallAs | None = Field(None, description="The server's `--recall-as` by default.")
    prefill: str = Field("", description="The start of the reply, which the model goes on from.")
    timeout_ms: Count = Field(600_000, ge=1, le=3_600_000)


class ChatRequest(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {
        "n": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "logit_bias": ({},),
        "verbosity": ("medium",),
        "modalities": (["text"],),
    }
    HARMLESS = (*OPENAI_HARMLESS, "prediction", "store")

    model: str = Field("", description="Any name. `session:ID` asks about that stream session.")
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    tools: list[Tool] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    max_completion_tokens: Count | None = Field(None, ge=0, description="0 is a warm-up, which only computes ahead.")
    max_tokens: Count | None = Field(None, ge=0)
    response_format: ResponseFormat | None = None
    reasoning_effort: Effort | None = Field(
        None, description="From `low` up a thinking model reasons. Below, it does not."
    )
    stop: Stops = Field(default_factory=list)
    temperature: Number = Field(1, ge=0, le=2)
    top_p: Number = Field(1, ge=0, le=1)
    seed: Count | None = None
    logprobs: bool = False
    top_logprobs: Count = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    recall: Recall = 0
    headstart: Extras = Extras()

    @property
    def last_user_turn(self) -> int | None:
        return max((number for number, each in enumerate(self.messages) if each.role == "user"), default=None)

    @property
    def limit(self) -> int | None:
        return self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens

    @property
    def offered(self) -> list[Tool]:
        return [] if self.tool_choice == "none" else self.tools

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def thinks(self) -> bool:
        return self.reasoning_effort not in (None, "none", "minimal")

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        if not self.response_format or self.response_format.type == "text":
            return None
        return self.response_format.json_schema.value if self.response_format.json_schema else {"type": "object"}

    @property
    def constrained(self) -> str | None:
        """Names the parameter for which a grammar holds the reply, if one does."""
        if self.must_call:
            return "tool_choice"
        if self.reply_schema is not None:
            return "response_format"
        return "tools" if any(tool.function.strict for tool in self.offered) else None

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.tool_choice == "required" and not self.tools:
            raise ValueError("tool_choice: 'required' needs tools")
        named = self.tool_choice.function.name if isinstance(self.tool_choice, NamedTool) else None
        if named and all(tool.function.name != named for tool in self.tools):
            raise ValueError(f"tool_choice: {named} is not among the tools")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs: needs logprobs to be true")
        if self.stop and self.constrained == "response_format":
            raise ValueError("stop: cannot be given with a format for the reply, which it would cut short")
        if self.headstart.prefill and self.constrained:
            raise ValueError(f"{self.constrained}: cannot hold a reply whose start is given")
        if self.recall and self.last_user_turn is None:
            raise ValueError("recall: needs a message of the user's to find notes for")
        if self.headstart.draft == "parse" and (other := self.constrained or (self.logprobs and "logprobs")):
            raise ValueError(f"{other}: cannot go with draft 'parse', in which another model chooses the tokens")
        if self.headstart.draft_threshold is not None and self.headstart.draft != "parse":
            raise ValueError("headstart.draft_threshold: goes with draft 'parse'")
        binding = [self.reply_schema, *(tool.function.parameters for tool in self.offered if tool.function.strict)]
        if self.constrained and (size := len(json.dumps(binding))) > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"{self.constrained}: the schemas have {size} characters, over {MAX_SCHEMA_CHARACTERS}")
        try:
            self.model_dump_json()
        except PydanticSerializationError:
            raise ValueError("messages: some text holds half of a surrogate pair") from None
        return self


class ChatCall(Schema):
    """A request, and the stream session or the conversation that it named."""

    request: ChatRequest
    session: str | None = None
    conversation_id: str | None = None
