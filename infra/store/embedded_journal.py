"""The SQL that keeps a session's parts, history and undelivered firings in the embedded store."""

import sqlite3
from collections.abc import Iterator, Sequence

from headstart.infra.store.database import Statement
from headstart.infra.store.journal import ROW_OVERHEAD, Retention
from headstart.schemas.history import Kind
from headstart.sessions.state.bars import chunk_numbers
from headstart.sessions.state.parts import HEAD, WINDOW_PARTS
from headstart.sessions.write_set import WriteSet

_OF_LOG = "FROM history WHERE session = ?1 AND kind = ?2"
# Positions count a session's rows of one kind, so that the cap is kept without counting them.
_NEWEST_POSITION = f"coalesce((SELECT position {_OF_LOG} ORDER BY number DESC LIMIT 1), 0)"
_ADD = f"INSERT OR IGNORE INTO history VALUES (?1, ?2, ?3, {_NEWEST_POSITION} + 1, ?4)"
_OLDEST_KEPT = f"(SELECT number {_OF_LOG} AND position > {_NEWEST_POSITION} - ?3 ORDER BY number LIMIT 1)"
_CAP = f"DELETE {_OF_LOG} AND number < {_OLDEST_KEPT}"
# Any session's old rows are deleted, so that a quiet one's go too.
_EXPIRE = "DELETE FROM history WHERE rowid IN (SELECT rowid FROM history WHERE number < ? LIMIT 256)"
_SESSION = "SELECT CAST(version AS INTEGER), CAST(checkpoint AS TEXT), live FROM sessions WHERE id = ?"
_PARTS = "SELECT name, CAST(value AS TEXT) FROM parts WHERE session = ?"

READ_HISTORY = f"SELECT kind, number, CAST(row AS TEXT) {_OF_LOG} AND number >= ?3 ORDER BY number LIMIT ?4"
READ_JOURNALED = """
SELECT 'outbox', name, CAST(value AS TEXT) FROM outbox WHERE session = ?1
UNION ALL SELECT 'newest', 'answer', max(number) FROM history WHERE session = ?1 AND kind = 'answer'
UNION ALL SELECT 'newest', 'alert', max(number) FROM history WHERE session = ?1 AND kind = 'alert'
"""
WEIGH = f"""
SELECT count(*), coalesce(sum(size), 0), coalesce(max(number), 0) FROM (
    SELECT number, size, sum(size) OVER (ORDER BY number) - size AS before FROM (
        SELECT number, length(CAST(row AS BLOB)) + {ROW_OVERHEAD} AS size
        {_OF_LOG} AND number >= ?3 ORDER BY number LIMIT ?4
    )
) WHERE before < ?5
"""
DELIVERED = "DELETE FROM outbox WHERE session = ? AND name = ?"


def writing(session: str, writes: WriteSet, retention: Retention) -> Iterator[Statement]:
    """Yields a write set's statements, but for the checkpoint's head, which the table of sessions holds."""
    if writes.whole:
        yield "DELETE FROM parts WHERE session = ?", (session,)
    for name, text in writes.parts.items():
        if text is None:
            yield "DELETE FROM parts WHERE session = ? AND name = ?", (session, name)
        elif name != HEAD:
            yield "REPLACE INTO parts VALUES (?, ?, ?)", (session, name, text)
    for kind, rows in writes.rows.items() if all(retention) else ():
        yield from ((_ADD, (session, kind, number, row)) for number, row in rows)
        yield _CAP, (session, kind, retention.rows)
    if writes.rows:
        yield _EXPIRE, (retention.oldest_number,)
    yield from (("REPLACE INTO outbox VALUES (?, ?, ?)", (session, each.name, each.body)) for each in writes.outbox)


def trimming(session: str, kind: Kind, first: int, retention: Retention) -> list[Statement]:
    return [(f"DELETE {_OF_LOG} AND number < ?3", (session, kind, first)), (_CAP, (session, kind, retention.rows))]


def deleting(session: str) -> list[Statement]:
    return [(f"DELETE FROM {table} WHERE session = ?", (session,)) for table in ("history", "outbox", "receipts")]


def reading(connection: sqlite3.Connection, session: str, *, whole: bool) -> tuple[int, dict[str, str], bool]:
    """Gives a session's version, its parts or only those of its window, and whether it exists."""

    def named(names: Sequence[str]) -> dict[str, str]:
        return dict(connection.execute(f"{_PARTS} AND name IN ({','.join('?' * len(names))})", (session, *names)))

    if not (row := connection.execute(_SESSION, (session,)).fetchone()):
        return 0, {}, False
    version, head, live = row
    parts = dict(connection.execute(_PARTS, (session,))) if whole else named(WINDOW_PARTS)
    match parts.get("bars", "").split():
        case [_, shown, end] if not whole and shown.removeprefix("-").isdecimal() and end.removeprefix("-").isdecimal():
            parts |= named([f"b:{number}" for number in chunk_numbers(int(shown), int(end))[-999:]])
    return version, parts | {HEAD: head}, bool(live)
