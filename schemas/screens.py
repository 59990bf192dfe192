"""A screen, and what it finds among a tenant's sessions."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from headstart.schemas.answers import Basis, Span, Warnings
from headstart.schemas.base import Schema, absent
from headstart.schemas.queries import MAX_EXPRESSION_LENGTH

MAX_SHOWN = 16
MAX_LIMIT = 1_000_000

Text = Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION_LENGTH)]


class ScreenRequest(Schema):
    where: Text = Field("true", description="A condition. By default every session matches.")
    sort: Text | None = Field(None, description="An expression. The highest comes first, so negate it for the lowest.")
    show: list[Text] = Field([], max_length=MAX_SHOWN, description="Expressions whose values the matches carry.")
    limit: int | None = Field(None, ge=1, le=MAX_LIMIT, description="The most matches to give.")

    @property
    def valued(self) -> list[str]:
        """The expressions whose values a match carries."""
        return list(dict.fromkeys([*filter(None, [self.sort]), *self.show]))


class Screened(BaseModel):
    session: str
    version: int
    as_of: datetime | None
    basis: Basis = Field(description="The weakest of its condition's and its values'.")
    reason: str | None = Field(description="Why it is `unverified` or `no_data`, or why a value is missing.")
    values: dict[str, bool | float | str | None] = Field({}, description="Of `sort` and `show`, by expression.")
    span: Span | None = Field(None, exclude_if=absent, description="Its bars, if an expression would read more.")
    warnings: Warnings = ()


class Screen(BaseModel):
    matches: list[Screened] = Field(description="The sessions for which the condition is true, by `sort` or by id.")
    undecided: list[Screened] = Field(description="Those for which it is neither true nor false now.")
    screened: int = Field(description="How many sessions were looked at.")
    matched: int = Field(0, description="How many match, before `limit`.")
