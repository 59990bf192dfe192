"""The Python client. These names are public, and so are the fields of what the calls return."""

from headstart.client.asynchronous import AsyncClient
from headstart.client.blocking import Client
from headstart.schemas.answers import Answer
from headstart.schemas.errors import HeadstartError, PreconditionFailed
from headstart.schemas.events import AlertEvent, AnswerEvent, Event
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query
from headstart.schemas.screens import Screen

__all__ = [
    "AlertEvent",
    "Answer",
    "AnswerEvent",
    "AsyncClient",
    "Client",
    "Event",
    "HeadstartError",
    "PreconditionFailed",
    "Profile",
    "Query",
    "Screen",
]
