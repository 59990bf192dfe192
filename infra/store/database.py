"""The embedded store's file: a SQLite database that one process at a time may open."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from headstart.infra.store.base import FORMATS_TABLE, UPGRADED_FROM
from headstart.schemas.errors import Unavailable, UnreadableState

# Each takes a database to the next format, in one transaction.
UPGRADES = (
    """
CREATE TABLE sessions (id TEXT PRIMARY KEY, version INTEGER NOT NULL, live INTEGER NOT NULL, checkpoint TEXT NOT NULL);
CREATE TABLE receipts (session TEXT NOT NULL, key TEXT NOT NULL, reply TEXT NOT NULL, PRIMARY KEY (session, key));
CREATE TABLE tables (name TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (name, key));
""",
    """
CREATE INDEX deleted_sessions ON sessions (live) WHERE NOT live;
CREATE TABLE history (
    session TEXT NOT NULL, kind TEXT NOT NULL, number INTEGER NOT NULL, position INTEGER NOT NULL, row TEXT NOT NULL,
    PRIMARY KEY (session, kind, number)
);
CREATE INDEX history_by_age ON history (number);
CREATE TABLE outbox (session TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (session, name));
CREATE TABLE marks (session TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (session, name));
""",
    # Each session's checkpoint becomes parts when a worker takes it on.
    """
CREATE TABLE parts (
    session TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (session, name)
);
INSERT INTO parts SELECT session, 'mark:' || name, value FROM marks;
DROP TABLE marks;
""",
)
FORMAT = len(UPGRADES)

T = TypeVar("T")
Statement = tuple[str, tuple[object, ...]]


def _text(stored: bytes) -> str:
    """Decodes a value even if its bytes are damaged, so that it fails only what it belongs to."""
    return stored.decode(errors="replace")


def peek_table(data_dir: Path, name: str) -> dict[str, str]:
    """Reads one table without the lock, so that a command can look while a server runs."""
    if not (path := data_dir.resolve() / "store.sqlite").exists():
        return {}
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = _text
            return dict(connection.execute("SELECT key, CAST(value AS TEXT) FROM tables WHERE name = ?", (name,)))
    except sqlite3.Error as error:
        raise UnreadableState(f"cannot open {path}: {error}") from None


class Database:
    """The open file. It has a thread of its own, so that the event loop never waits for the disk."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "store.sqlite"
        self._lock = FileLock(data_dir / "store.lock", thread_local=False)
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise Unavailable(f"another server is using {data_dir}: stop it, or pick another --data-dir") from None
        except OSError as error:
            raise Unavailable(f"cannot use the data folder {data_dir}: {error.strerror}") from None
        try:
            self._connection = self._connect()
        except sqlite3.Error as error:
            self._lock.release()
            raise UnreadableState(f"cannot open {self._path}: {error}") from None
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def read(self, query: str, *parameters: object) -> list[Any]:
        return await self.write([(query, parameters)])

    def read_now(self, query: str) -> list[Any]:
        """Blocks, and so is only for the moment of opening."""
        return self._thread.submit(self._transact, [(query, ())]).result()

    async def write(self, statements: Iterable[Statement]) -> list[Any]:
        """One transaction, on disk when this returns. A generator of statements runs on the database's thread."""
        return await asyncio.wrap_future(self._thread.submit(self._transact, statements))

    async def call(self, reading: Callable[[sqlite3.Connection], T]) -> T:
        """Runs reads that depend on each other, with no write between."""
        return await asyncio.wrap_future(self._thread.submit(self._call, reading))

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
        self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.text_factory = _text
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            connection.close()
            raise sqlite3.NotSupportedError(f"it has format {found}, from a newer release; this one reads {FORMAT}")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        if found < FORMAT:
            noted = f"REPLACE INTO tables VALUES ('{FORMATS_TABLE}', '{UPGRADED_FROM}', '1');" if found == 1 else ""
            steps = "".join(UPGRADES[found:])
            connection.executescript(f"BEGIN; {steps} {noted} PRAGMA user_version = {FORMAT}; COMMIT;")
        return connection

    def _transact(self, statements: Iterable[Statement]) -> list[Any]:
        return self._call(lambda connection: [row for each in statements for row in connection.execute(*each)])

    def _call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._connection:
                return work(self._connection)
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use {self._path}: {error}") from error
