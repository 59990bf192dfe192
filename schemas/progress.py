"""How far a session has got in each subscription's partitions."""

from pydantic import Field

from headstart.schemas.base import Schema


class Position(Schema):
    """The messages of one partition that one subscription has brought to a session."""

    log: str = Field("", description="The log in which these offsets count.")
    first: int | None = Field(None, description="The first offset taken under the subscription's present mapping.")
    last: int = Field(-1, description="No offset up to this one is taken again.")
    earlier: tuple[tuple[int, int], ...] = Field(
        (), description="The first and last offsets taken by ended subscriptions of the same name and mapping."
    )
    doubtful: int = Field(-1, description="Format 1 does not say which subscription took the offsets up to this one.")


class Reader(Schema):
    """A subscription at one moment. One that format 1 stored has no id."""

    id: str = Field("", description="An update keeps it, and a delete ends it.")
    revision: int = Field(0, description="Rises with each update.")
    decoding: str = Field("", description="A digest of what decides a message's records, and their sessions.")


class Progress(Schema):
    reader: Reader = Reader()
    positions: dict[str, Position] = Field(default_factory=dict, description="By topic:partition.")
