"""What a session keeps of its trading days, beyond the bars that it holds. `days.py` keeps it up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headstart.sessions.expressions.series import Series
from headstart.sessions.state.bars import Rows

Volumes = np.ndarray
"""A day's volume up to each minute since its open, for the minutes in which a bar closed."""
VOLUMES = np.dtype([("minute", "<u2"), ("volume", "<f8")])


@dataclass(frozen=True)
class Past:
    """Changes only now and then, so that what is worked out from it can be remembered."""

    built: Rows = field(default_factory=Rows)
    """The daily bars that were made of the feed's. The last may be unfinished."""
    loaded: Rows = field(default_factory=Rows)
    volumes: Mapping[float, Volumes] = field(default_factory=dict, compare=False)
    """By the day's date."""

    @cached_property
    def remembered(self) -> dict[object, Any]:
        return {}

    @cached_property
    def daily(self) -> Rows:
        """A loaded bar is the exchange's own, so it stands."""
        return self.built.merged(self.loaded.rows)


class Days(NamedTuple):
    past: Past = Past()
    dropped: Series | None = None
    """The wide row of the newest bar that was dropped, from which the day's figures go on."""
    table: Series | None = None
    """The bars that are held, with the day's columns. It is not stored."""
