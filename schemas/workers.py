"""How a worker makes itself known to gateways and to other workers."""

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
