"""Keeps the states in which stories left the news model, so that a refit or a restart reads nothing again.

It is a cache in the data folder. If it cannot be read or written, the stories are simply read again.
"""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from headstart.infra.process.logs import warn_once
from headstart.lessons.rules.heads import State

# With the default news model, 4 KB each.
STATES_KEPT = 60_000


class States:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "states.sqlite"

    def get(self, keys: Sequence[str]) -> dict[str, State]:
        found = {}

        def read(database: sqlite3.Connection) -> None:
            for key in keys:
                for (state,) in database.execute("SELECT state FROM states WHERE key = ?", (key,)):
                    found[key] = np.frombuffer(state, "<f2")

        self._use(read)
        return found

    def put(self, states: Mapping[str, State]) -> None:
        def write(database: sqlite3.Connection) -> None:
            rows = [(key, state.astype("<f2").tobytes()) for key, state in states.items()]
            database.executemany("REPLACE INTO states VALUES (?, ?)", rows)
            database.execute("DELETE FROM states WHERE rowid <= (SELECT max(rowid) FROM states) - ?", (STATES_KEPT,))

        self._use(write)

    def _use(self, work: Callable[[sqlite3.Connection], None]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as database, database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute("CREATE TABLE IF NOT EXISTS states (key TEXT PRIMARY KEY, state BLOB NOT NULL)")
                work(database)
        except (sqlite3.Error, OSError, ValueError) as error:
            warn_once(f"cannot use {self._path}, so stories are read anew: {error}")
