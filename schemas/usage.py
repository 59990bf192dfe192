"""How a session's answers are used. Gateways serve most of them, so they have to tell the workers."""

from pydantic import BaseModel, Field


class Hits(BaseModel):
    session: str
    version: int
    field: str
    count: int


class UsageNote(BaseModel):
    hits: list[Hits] = []
    watched: list[str] = []
    all_watched: bool = False
    listening: bool = Field(False, description="Whether the watcher gets every answer, or only polls.")


class Usage(BaseModel):
    """Counted since the session's worker took it on."""

    pre_positions: int
    consumed: int = Field(description="Pre-positions that a query or a listener used.")
    hit_rate: float | None = Field(description="The paper's h.")
    wasted: float | None = Field(description="The paper's w, which is 1 - h.")
    paused: bool
    promoted: list[str | None] = Field(description="Frequent questions that are computed ahead. Null is the trend.")
