"""A request to read a session's records from Kafka again."""

from typing import Literal

from pydantic import BaseModel, Field

from headstart.schemas.base import Time


class Rebuild(BaseModel):
    session: str
    requested: Time
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    records: int = Field(0, description="Once it is done, how many of the session's records Kafka still had.")
    error: str | None = Field(None, description="Why it failed.")

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")
