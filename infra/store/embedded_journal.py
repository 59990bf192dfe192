"""The SQL that keeps journals in the embedded store."""

from collections.abc import Iterator

from headstart.infra.store.database import Statement
from headstart.infra.store.journal import Journal

_OF_LOG = "FROM history WHERE session = ?1 AND kind = ?2"
# Positions count a session's rows of one kind, so that the cap is kept without counting them.
_NEWEST_POSITION = f"coalesce((SELECT position {_OF_LOG} ORDER BY number DESC LIMIT 1), 0)"
_ADD = f"INSERT OR IGNORE INTO history VALUES (?1, ?2, ?3, {_NEWEST_POSITION} + 1, ?4)"
_OLDEST_KEPT = f"(SELECT number {_OF_LOG} AND position > {_NEWEST_POSITION} - ?3 ORDER BY number LIMIT 1)"
_CAP = f"DELETE {_OF_LOG} AND number < {_OLDEST_KEPT}"
# Any session's old rows are deleted, so that a quiet one's go too.
_EXPIRE = "DELETE FROM history WHERE rowid IN (SELECT rowid FROM history WHERE number < ? LIMIT 256)"

READ_HISTORY = f"SELECT kind, number, CAST(row AS TEXT) {_OF_LOG} AND number >= ?3 ORDER BY number LIMIT ?4"
READ_JOURNALED = """
SELECT 'mark', name, CAST(value AS TEXT) FROM marks WHERE session = ?1
UNION ALL SELECT 'outbox', name, CAST(value AS TEXT) FROM outbox WHERE session = ?1
UNION ALL SELECT 'newest', 'answer', max(number) FROM history WHERE session = ?1 AND kind = 'answer'
UNION ALL SELECT 'newest', 'alert', max(number) FROM history WHERE session = ?1 AND kind = 'alert'
"""
DELIVERED = "DELETE FROM outbox WHERE session = ? AND name = ?"


def writing(session: str, journal: Journal) -> Iterator[Statement]:
    for kind, rows in journal.rows.items():
        yield from ((_ADD, (session, kind, number, row)) for number, row in rows)
        yield _CAP, (session, kind, journal.retention.rows)
    yield _EXPIRE, (journal.retention.oldest_number,)
    for table, values in (("outbox", journal.outbox), ("marks", journal.marks)):
        yield from ((f"REPLACE INTO {table} VALUES (?, ?, ?)", (session, *each)) for each in values.items())


def deleting(session: str) -> list[Statement]:
    return [(f"DELETE FROM {table} WHERE session = ?", (session,)) for table in ("history", "outbox", "marks")]
