"""What workers and gateways tell each other: who they are, and how a session's answers are used."""

from pydantic import BaseModel, Field


class WorkerInfo(BaseModel):
    address: str
    kafka: bool
    model: str = ""
    token: str = Field("", repr=False, description="Callers show it, and so prove that they can read the store.")
    webhook_hosts: tuple[str, ...] = Field((), description="Those that `--allow-webhook` names.")
    notify_services: tuple[str, ...] = Field((), description="Those that `--allow-notify` names.")
    partitions: frozenset[str] = Field(frozenset(), description="As tenant/subscription/topic:partition.")
    sessions: dict[str, int] = Field(default_factory=dict, description="How many it holds, by tenant.")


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
