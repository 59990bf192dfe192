"""What a screen finds among a tenant's sessions."""

from datetime import datetime

from pydantic import BaseModel, Field

from headstart.schemas.answers import Basis


class Screened(BaseModel):
    session: str
    version: int
    as_of: datetime | None
    basis: Basis
    reason: str | None = Field(description="Why it is `unverified` or `no_data`, and what would mend that.")


class Screen(BaseModel):
    matches: list[Screened] = Field(description="The sessions for which the condition is true, sorted by id.")
    undecided: list[Screened] = Field(description="Those for which it is neither true nor false now.")
    screened: int = Field(description="How many sessions were looked at.")
