"""Names the tables that belong to one subscription, and that end with it."""

from typing import Literal

from headstart.schemas.subscriptions import StoredSubscription

TableKind = Literal[
    "floors", "zero-lag", "broadcasts", "followed", "warnings", "fronts", "front-sessions", "letters", "letter-labels"
]
"""`floors` holds the resume offsets, and `followed` the last revision that all its sessions were given."""


def table_of(stored: StoredSubscription, kind: TableKind) -> str:
    return f"{kind}:{stored.generation}"
