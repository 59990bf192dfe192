"""A chat's reply as a worker gives it, piece by piece and whole. The gateway writes it in the client's protocol."""

from typing import Literal

from pydantic import BaseModel, Field

from headstart.schemas.base import Time
from headstart.schemas.chat import Message, ToolCall

FinishReason = Literal["stop", "length", "tool_calls"]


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
    reasoning: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0


class PromptDetails(BaseModel):
    cached_tokens: int


class CompletionDetails(BaseModel):
    accepted_prediction_tokens: int
    rejected_prediction_tokens: int
    reasoning_tokens: int = 0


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


class DraftReport(BaseModel):
    """What became of a whole draft."""

    drafted_tokens: int = 0
    kept_tokens: int = 0
    judge: Literal["taught", "none"] = "none"
    reason: str | None = Field(None, description="Why no judge read a draft, and the reply has lossless drafts alone.")


class ChatResult(BaseModel):
    """All of the reply, whatever was sent ahead as deltas."""

    model: str
    text: str
    tool_calls: list[ToolCall]
    logprobs: list[TokenLogprob]
    finish_reason: FinishReason
    usage: ChatUsage
    window: SessionVersion | None
    reasoning: str = ""
    stopped_at: str | None = None
    notes: list[str] | None = None
    draft: DraftReport | None = None

    @property
    def message(self) -> Message:
        """The reply as a client sends it back."""
        return Message(
            role="assistant",
            content=self.text,
            tool_calls=self.tool_calls or None,
            reasoning_content=self.reasoning or None,
        )
