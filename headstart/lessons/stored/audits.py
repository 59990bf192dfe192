"""The evidence against each certificate, kept in the store so that a withdrawal holds on every worker and lasts.

Tenants that share a calibration have their own audits, or one's odd data could withdraw another's certificate.
"""

import asyncio
from collections.abc import Mapping, Sequence

from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.schemas.base import restored
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import Lesson
from headstart.sessions.answers.audit import Evidence

EVIDENCE, WITHDRAWN = "audits", "shut-gates"
MARKS, BY_MARKS = "audited:{}", "random marks found"


def key_of(source: Calibration | Lesson) -> str:
    """Calibrating or teaching again starts a new audit."""
    return f"{source.key}@{source.created.isoformat()}"


async def evidence(source: Calibration | Lesson, store: Store) -> Evidence:
    """A damaged audit starts again. A withdrawal is a row of its own, and stands."""
    try:
        found = restored(Evidence, await store.row(EVIDENCE, key_of(source)) or "{}", f"the audit of {source.key}")
        if len(found.winnings) != len(Evidence().winnings) or found.audits < 0:
            raise UnreadableState(f"the audit of {source.key} is damaged")
    except UnreadableState as error:
        warn_once(f"{error}. It starts again")
        return Evidence()
    return found


async def add(source: Calibration | Lesson, store: Store, risk: float, *, disagreed: bool, wrong: bool) -> Evidence:
    """Two workers may overwrite each other. That loses an audit whatever its outcome, so the test stays valid."""
    found = (await evidence(source, store)).after(risk, disagreed=disagreed, wrong=wrong)
    await store.put(EVIDENCE, {key_of(source): found.model_dump_json()})
    return found


async def withdraw(source: Calibration | Lesson, reason: str, store: Store) -> None:
    await store.put(WITHDRAWN, {key_of(source): reason})


def withdrawal(source: Calibration | Lesson, withdrawn: Mapping[str, str]) -> str | None:
    """Says why a certificate no longer holds. `withdrawn` is that table."""
    return source.withdrawn or withdrawn.get(key_of(source))


async def has_mark(source: Calibration | Lesson, example: str, store: Store) -> bool:
    return await store.row(MARKS.format(key_of(source)), example) is not None


async def marked(source: Calibration | Lesson, store: Store) -> list[bool]:
    """Says of each window that a user drew at random whether its answer was wrong, in the order of their drawing."""
    return [row.endswith("wrong") for row in sorted((await store.table(MARKS.format(key_of(source)))).values())]


async def mark(source: Calibration | Lesson, store: Store, risk: float, example: str, *, wrong: bool) -> str | None:
    """The test is run anew on the last mark of each window, so that correcting one takes back what it did.

    Gives why the certificate is withdrawn, if it is.
    """
    table = MARKS.format(key_of(source))
    place = (await store.row(table, example) or f"{await store.count(table):09}").split()[0]
    await store.put(table, {example: f"{place} {'wrong' if wrong else 'right'}"})
    found = await asyncio.to_thread(_tested, await marked(source, store), risk)
    held = await store.row(WITHDRAWN, key_of(source))
    if not found.exceeded:
        if held and held.startswith(BY_MARKS):
            await store.delete_unchanged(WITHDRAWN, key_of(source), held)
        return None
    reason = f"{BY_MARKS} {found.errors} of {found.audits} answers wrong, at a certified risk of {risk * 100:g}%"
    if not held:
        await withdraw(source, reason, store)
    return reason


def _tested(errors: Sequence[bool], risk: float) -> Evidence:
    found = Evidence()
    for wrong in errors:
        if (found := found.after(risk, disagreed=False, wrong=wrong)).exceeded:
            break
    return found
