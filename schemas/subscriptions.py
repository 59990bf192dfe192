"""Kafka topics that feed sessions."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from headstart.schemas.base import Name, Schema, check_name
from headstart.schemas.sessions import Template

Topic = Annotated[str, Field(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]


class Output(Schema):
    topic: Topic
    changes: bool = Field(False, description="Only answers that differ from the one before.")


class Subscription(Template):
    topics: list[Topic] = Field(min_length=1)
    symbols: list[Name] | None = Field(None, min_length=1, description="Only these. All by default.")
    session_id: Name = Field("{symbol}", description="A template, such as `{symbol}@1h`.")
    output: Output | None = Field(None, description="Where its sessions' events are written.")

    @model_validator(mode="after")
    def _no_loop(self) -> Self:
        if self.output and self.output.topic in self.topics:
            raise ValueError("output.topic cannot be one of the topics that are read")
        return self

    @field_validator("session_id")
    @classmethod
    def _one_session_per_symbol(cls, template: str) -> str:
        if "{symbol}" not in template:
            raise ValueError("must contain {symbol}")
        return template

    def session_for(self, symbol: str) -> str:
        return check_name(self.session_id.replace("{symbol}", symbol))


class SubscriptionInfo(Subscription):
    name: str


class SubscriptionList(BaseModel):
    subscriptions: list[SubscriptionInfo]


class StoredSubscription(Schema):
    generation: str = Field(description="Kept by an update, and new after a delete. It owns the floors.")
    subscription: SubscriptionInfo
