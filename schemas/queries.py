"""What users ask."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, Self, TypedDict

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from headstart.schemas.base import Count, Schema, Time
from headstart.schemas.notes import Recall, RecallAs

DEFAULT_MAX_TOKENS = 48
MAX_EXPRESSION_LENGTH = 1000


def _distinct(choices: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(choices)) < len(choices):
        raise ValueError("must all differ")
    return choices


About = Literal["window", "headline"]
Mode = Literal["auto", "exact", "ready", "cold"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8000)]
ExpressionText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_EXPRESSION_LENGTH)
]
Choice = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
# Without `fail_fast`, pydantic reports every wrong item of a tuple, however far past its greatest length.
Choices = Annotated[tuple[Choice, ...], Field(min_length=2, max_length=32, fail_fast=True), AfterValidator(_distinct)]


class Question(Schema):
    """What is asked. With no `question` and no `expression` it is the trend."""

    question: Text | None = None
    choices: Choices | None = Field(None, description="Restricts the answer to one of these.")
    max_tokens: Count | None = Field(
        None, ge=1, le=4096, description=f"Bounds a free-text answer. {DEFAULT_MAX_TOKENS} by default."
    )
    about: About = Field("window", description="`headline` is the session's newest, alone.")
    expression: ExpressionText | None = Field(None, description="In place of a question. It is computed with no model.")

    @model_validator(mode="after")
    def _an_expression_stands_alone(self) -> Self:
        if self.expression and (self.question or self.choices or self.max_tokens or self.about != "window"):
            raise ValueError("expression: cannot go with question, choices, max_tokens or about")
        return self

    @model_validator(mode="after")
    def _a_headline_is_judged_by_choices(self) -> Self:
        if self.about == "headline" and not (self.question and self.choices):
            raise ValueError("about: a question about a headline needs a question and choices")
        return self


class StandingQuery(Question):
    """A question or an expression that is answered after every commit."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.question or self.expression):
            raise ValueError("question: give a question, or an expression")
        return self


class Query(Question):
    mode: Mode = "auto"
    explain: bool = False
    stream: bool = Field(False, description="Reply with server-sent events, as the text is generated.")
    min_version: Count = Field(0, ge=0)
    min_as_of: Time | None = None
    max_lag: Count = Field(0, ge=0)
    max_data_age_ms: Count | None = Field(None, ge=0)
    timeout_ms: Count = Field(60_000, ge=1, le=3_600_000)
    recall: Recall = 0
    recall_as: RecallAs | None = Field(None, description="The server's `--recall-as` by default.")

    @model_validator(mode="after")
    def _notes_go_before_a_question_about_the_window(self) -> Self:
        if self.recall and (self.expression or self.about != "window" or self.mode == "ready"):
            raise ValueError("recall: cannot go with an expression, a question about a headline, or mode 'ready'")
        return self

    @model_validator(mode="after")
    def _explaining_needs_the_engine(self) -> Self:
        if self.explain and self.mode == "ready":
            raise ValueError("explain needs the engine, so it cannot go with mode 'ready'")
        if self.expression and (self.explain or self.mode == "cold"):
            raise ValueError("explain and mode 'cold' need the engine, so they cannot go with an expression")
        return self


class QueryOptions(TypedDict, total=False):
    """A query's fields, as the Python client takes them."""

    expression: str
    about: About
    choices: Sequence[str]
    max_tokens: int
    mode: Mode
    explain: bool
    min_version: int
    min_as_of: datetime | str
    max_lag: int
    max_data_age_ms: int
    timeout_ms: int
    recall: int
    recall_as: RecallAs
