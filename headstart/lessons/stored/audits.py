"""The evidence against each certificate, kept in the store so that a withdrawal holds on every worker and lasts.

Tenants share calibrations and lessons but not audits, or one's odd data could withdraw another's certificate.
"""

from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.schemas.base import restored
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import Lesson
from headstart.sessions.answers.audit import Evidence

EVIDENCE, WITHDRAWN = "audits", "shut-gates"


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
