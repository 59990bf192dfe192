"""Questions that are registered once for many sessions, their label queues, and their labels."""

from collections.abc import Collection
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from headstart.schemas.base import Name, Number, Schema, Time, absent, digest
from headstart.schemas.lessons import Share
from headstart.schemas.queries import Choice, StandingQuery
from headstart.schemas.records import MAX_HEADLINE_LENGTH

MAX_QUESTIONS = 32
MAX_SESSIONS = 5000
MAX_EXAMPLES = 50
MAX_ITEMS = 100
MAX_ROWS_TO_CERTIFY = 5000
DEFAULT_PAGE, MAX_PAGE = 1000, 20_000
DEFAULT_RISK = 0.1

Starter = Literal["sentiment", "event"]
StoryText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_HEADLINE_LENGTH)]
Stage = Literal["preparing", "teaching", "checking", "certified", "failed"]
ChoiceState = Literal["certified", "certified_on_file", "withdrawn", "unlike", "unchecked"]
Origin = Literal["file", "labels", "typed", "starter"]

READY: dict[Starter, tuple[str, tuple[str, ...]]] = {
    "sentiment": ("Is this news good, bad or neutral for the stock?", ("good", "bad", "neutral")),
    "event": (
        "What kind of event is this news about?",
        (
            *("earnings", "merger", "analyst", "legal", "management"),
            *("financing", "business", "economy", "markets", "other"),
        ),
    ),
}
"""The question and the choices of each set of starter examples."""


class Registration(StandingQuery):
    """A standing query for every session, also later ones, or for some."""

    sessions: tuple[Name, ...] | None = Field(
        None, min_length=1, max_length=MAX_SESSIONS, description="Only these. All by default."
    )
    subscription: Name | None = Field(None, description="Only the sessions that this subscription feeds.")
    risk: Number = Field(DEFAULT_RISK, ge=0.01, le=0.5, description="At most this share of certified answers is wrong.")
    certify: tuple[Choice, ...] = Field(
        (), max_length=32, description="The choices to certify first. By default those that alerts read."
    )
    starter: Starter | Literal["none"] | None = Field(
        None, description="The starter examples to begin with. By default those that have these very choices."
    )
    examples: dict[Choice, Annotated[tuple[StoryText, ...], Field(max_length=MAX_EXAMPLES)]] = Field(
        default_factory=dict, max_length=32, description="Headlines to begin with, by choice."
    )

    @model_validator(mode="before")
    @classmethod
    def _a_starter_brings_its_question(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("starter") in tuple(READY)):
            return given
        question, choices = READY[given["starter"]]
        said = {name: value for name, value in given.items() if value is not None}
        return {"question": question, "choices": choices, "about": "headline"} | said

    @model_validator(mode="after")
    def _names_its_own_choices(self) -> Self:
        choices = self.choices or ()
        if self.about != "headline" and (self.certify or self.examples or self.starter or self.risk != DEFAULT_RISK):
            raise ValueError("risk, certify, starter and examples go with a question about a headline")
        for field, named in (("certify", self.certify), ("examples", self.examples)):
            if unknown := [each for each in named if each not in choices]:
                raise ValueError(f"{field}: {unknown[0]!r} is not one of {', '.join(choices)}")
        if len([texts for texts in self.examples.values() if texts]) == 1 and not self.starts_from:
            raise ValueError("examples: give some for at least two choices")
        if self.starter and self.starter != "none" and set(choices) != set(needed := READY[self.starter][1]):
            raise ValueError(f"choices: the starter examples for {self.starter} have {', '.join(needed)}")
        return self

    @cached_property
    def query(self) -> StandingQuery:
        return StandingQuery(**{name: getattr(self, name) for name in StandingQuery.model_fields})

    @cached_property
    def session_ids(self) -> frozenset[str]:
        return frozenset(self.sessions or ())

    def is_for(self, session_id: str, subscriptions: Collection[str]) -> bool:
        return (not self.sessions or session_id in self.session_ids) and self.subscription in (None, *subscriptions)

    @property
    def starts_from(self) -> Starter | None:
        if self.about != "headline" or self.starter == "none":
            return None
        return next((name for name, (_, choices) in READY.items() if set(choices) == set(self.choices or ())), None)


class StoredQuestion(Schema):
    format: Literal[1] = 1
    registration: Registration


class ChoiceStatus(BaseModel):
    state: ChoiceState = Field(description="`certified_on_file` holds because the feed is like the lesson's file.")
    certified: bool
    risk_bound: float | None
    checked: int = Field(description="Answers that were drawn at random, and labelled.")
    wrong: int
    coverage: float | None = Field(description="The share of this choice's answers that are sure enough.")
    reason: str | None = Field(description="Why it is not certified.")


class Status(BaseModel):
    """Where a question about headlines stands."""

    stage: Stage
    message: str = Field(description="The same in a few sentences.")
    next_step: str = Field("", description="The part of that which says what to do.")
    lesson: str | None = Field(None, description="The id of the lesson that answers.")
    taught_on: dict[Origin, int] = Field(default_factory=dict, description="That lesson's examples, by their origin.")
    learning: bool = Field(False, description="Whether it takes up each new label. A certified one is frozen.")
    labels: int = 0
    stories: int = Field(0, description="Those of the feed that are kept to pick from.")
    right: Share | None = Field(None, description="Of the latest random items, how many it had right beforehand.")
    choices: dict[str, ChoiceStatus] = Field(default_factory=dict)
    reading: int = Field(0, description="Stories that the model has to read before the next step.")
    download: Share | None = Field(None, exclude_if=absent, description="The news model's bytes, while they come.")
    labels_needed: int | None = Field(None, description="About how many more the next certificate takes.")


class QuestionInfo(Registration):
    name: str
    status: Status | None = Field(None, description="Only a question about headlines has one.")


class QuestionList(BaseModel):
    questions: list[QuestionInfo]


class DeletedQuestion(BaseModel):
    name: str


class Story(Schema):
    """A story as one symbol's news. The same text for the same symbol is labelled once."""

    text: str
    symbol: str
    time: Time
    story: str | None = Field(None, exclude_if=absent, description="Its id in its session.")

    @cached_property
    def key(self) -> str:
        return digest(self.symbol, self.text)


class Item(BaseModel):
    """A story to label. It does not show the model's answer, or why it was picked."""

    id: str
    text: str
    symbol: str
    time: datetime


class Queue(BaseModel):
    items: list[Item]
    status: Status


class LabelRequest(Schema):
    label: Choice | None = Field(description="Null for a story that you cannot judge.")
    session: Name | None = Field(None, description="Whose story it is, if several sessions have it.")


class Label(Item):
    label: str | None
    labelled: datetime


class LabelPage(BaseModel):
    labels: list[Label] = Field(description="In the order of their ids.")
    next: str | None = Field(description="Send it as `next` for the following page. Null on the last.")


class LabelFilter(Schema):
    next: str | None = Field(None, max_length=64, description="From the page before.")
    limit: int = Field(DEFAULT_PAGE, ge=1, le=MAX_PAGE)
    format: Literal["json", "csv"] | None = Field(None, description="CSV has all of them. By default `Accept` decides.")


class DeletedLabel(BaseModel):
    id: str


class LabelledRow(Schema):
    text: StoryText
    symbol: Name | None = None
    label: Choice


class Sample(Schema):
    """Stories that were drawn at random from the feed, and labelled."""

    rows: tuple[LabelledRow, ...] = Field(min_length=1, max_length=MAX_ROWS_TO_CERTIFY, fail_fast=True)


class Consultation(Schema):
    """What a gateway asks of the worker that looks after a question: its status, items to label, or a check."""

    name: Name
    items: int = 0
    sample: Sample | None = None
