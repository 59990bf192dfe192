"""Each session's newest price and last known answers, as the dashboard shows them."""

from datetime import datetime

from pydantic import BaseModel, Field

from headstart.schemas.answers import Basis, Warnings
from headstart.schemas.errors import ErrorDetail
from headstart.schemas.queries import Question
from headstart.schemas.questions import Starter
from headstart.schemas.records import Headline


class LastAnswer(BaseModel):
    answer: str
    value: bool | float | None = None
    version: int
    as_of: datetime | None = None
    basis: Basis
    reason: str | None = None
    risk_bound: float | None = None
    headline: Headline | None = None
    current: bool = Field(description="False if newer data has overtaken it.")


class Watched(BaseModel):
    query: Question = Field(description="The trend's has only its choices.")
    answer: LastAnswer | None = Field(None, description="Absent until there has been one.")


class WatchlistRow(BaseModel):
    id: str
    version: int
    as_of: datetime | None = None
    calendar: str | None = None
    due: datetime | None = Field(None, description="With a calendar: when the next bar is overdue.")
    closes: list[float] = Field(description="The window's, oldest first. A long window is thinned.")
    bars: int = Field(description="How many the window has.")
    change: float | None = Field(None, description="In percent, from the close before the newest.")
    day_change: float | None = Field(None, description="In percent, from `prev_close`, if the session has that.")
    window_change: float | None = Field(None, description="In percent, from the window's first close to its last.")
    headline: Headline | None = Field(None, description="The newest.")
    trend: Watched
    standing: dict[str, Watched]
    error: ErrorDetail | None = None
    warnings: Warnings = ()


class Vocabulary(BaseModel):
    names: list[str]
    functions: list[str] = Field(description="An example of each.")
    starters: dict[Starter, Question]


class WatchlistPage(BaseModel):
    rows: list[WatchlistRow]
    complete: bool = Field(description="Whether these are all sessions. If not, they are those that have changed.")
    cursor: str = Field(description="Send it as `after` to get only what has changed since.")
