"""OpenAI's chat protocol, as far as we speak it."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic_core import PydanticSerializationError

from headstart.schemas.base import Count, Number, Schema, Time

STREAM_MODEL_PREFIX = "session:"
MAX_MESSAGES, MAX_TOOLS, MAX_TOP_LOGPROBS = 4096, 128, 20

ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,128}$")]
FinishReason = Literal["stop", "length", "tool_calls"]


class _Echoed(Schema):
    """Clients send our replies back with fields of their own."""

    model_config = ConfigDict(extra="ignore")


class FunctionCall(_Echoed):
    name: ToolName
    arguments: str


class ToolCall(_Echoed):
    id: str = ""
    type: Literal["function"] = "function"
    function: FunctionCall


def _joined(content: object) -> object:
    if not isinstance(content, list):
        return content
    for part in content:
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise ValueError('only parts such as {"type": "text", "text": "…"} are supported')
    return "\n".join(part["text"] for part in content)


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_joined)] = None
    tool_calls: list[ToolCall] | None = Field(None, max_length=MAX_TOOLS)
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"a {self.role} message needs content, and cannot have tool_calls")
        return self


class Function(Schema):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, exclude=True)

    @field_validator("strict")
    @classmethod
    def _not_strict(cls, strict: bool | None) -> bool | None:
        if strict:
            raise ValueError("is not supported: arguments are not held to their schema")
        return strict


class Tool(Schema):
    type: Literal["function"]
    function: Function


class _Named(Schema):
    name: ToolName


class NamedTool(Schema):
    type: Literal["function"]
    function: _Named


class StreamOptions(Schema):
    include_usage: bool = False


class Extras(Schema):
    """Our own parameters, which OpenAI's clients send through `extra_body`."""

    reuse: Literal["ahead", "prefix", "none"] = Field("ahead", description="The other two are for comparison.")
    prompt_lookup: bool = True
    timeout_ms: Count = Field(600_000, ge=1, le=3_600_000)


class ChatRequest(Schema):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {
        "n": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "logit_bias": ({},),
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "store": (False,),
        "service_tier": ("auto", "default"),
    }
    LABELS: ClassVar[tuple[str, ...]] = "user", "metadata", "safety_identifier", "prompt_cache_key"

    model: str = Field("", description="Any name. `session:ID` asks about that stream session.")
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    tools: list[Tool] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    max_completion_tokens: Count | None = Field(None, ge=0, description="0 is a warm-up, which only computes ahead.")
    max_tokens: Count | None = Field(None, ge=0)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=200)]],
        BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
    ] = Field(default_factory=list, max_length=16)
    temperature: Number = Field(1, ge=0, le=2)
    top_p: Number = Field(1, ge=0, le=1)
    seed: Count | None = None
    logprobs: bool = False
    top_logprobs: Count = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    headstart: Extras = Extras()

    @property
    def limit(self) -> int | None:
        return self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens

    @property
    def offered(self) -> list[Tool]:
        return [] if self.tool_choice == "none" else self.tools

    @model_validator(mode="before")
    @classmethod
    def _without_what_changes_nothing(cls, given: Any) -> Any:
        """Whatever else we do not know is left in, to be refused by its name."""
        if not isinstance(given, dict):
            return given
        return {
            name: value
            for name, value in given.items()
            if value is not None and name not in cls.LABELS and value not in cls.NEUTRAL.get(name, ())
        }

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.tool_choice == "required" and not self.tools:
            raise ValueError("tool_choice: 'required' needs tools")
        named = self.tool_choice.function.name if isinstance(self.tool_choice, NamedTool) else None
        if named and all(tool.function.name != named for tool in self.tools):
            raise ValueError(f"tool_choice: {named} is not among the tools")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs: needs logprobs to be true")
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


class Likelihood(BaseModel):
    token: str
    logprob: float
    bytes: list[int] | None = Field(description="Null for part of a character.")


class TokenLogprob(Likelihood):
    top_logprobs: list[Likelihood]


class Delta(BaseModel):
    """The first one comes with the first token, even if its text is held back."""

    model: str
    text: str
    logprobs: list[TokenLogprob]


class PromptDetails(BaseModel):
    cached_tokens: int


class CompletionDetails(BaseModel):
    accepted_prediction_tokens: int
    rejected_prediction_tokens: int


class ChatUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class SessionVersion(BaseModel):
    session: str
    version: int
    as_of: Time | None


class ChatResult(BaseModel):
    """All of the reply, whatever was sent ahead as deltas."""

    model: str
    text: str
    tool_calls: list[ToolCall]
    logprobs: list[TokenLogprob]
    finish_reason: FinishReason
    usage: ChatUsage
    window: SessionVersion | None
