"""Where calibrations are kept: as files in the data folder, and in the store for workers elsewhere.

Their audits are kept in the store, so that a shut gate is shut for every worker and after a restart. Tenants
share calibrations but not audits, or one's odd prices could shut another's gate.
"""

import logging
import uuid
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.schemas.base import restored
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import UnreadableState
from headstart.sessions.answers.audit import Evidence
from headstart.sessions.answers.interpreter import Trust

log = logging.getLogger(__name__)

TABLE, AUDITS, SHUT_GATES = "calibrations", "audits", "shut-gates"


def folder(data_dir: Path) -> Path:
    return data_dir / "calibrations"


def path_of(key: str, data_dir: Path) -> Path:
    return folder(data_dir) / f"{key}.json"


def save_to_folder(calibration: Calibration, data_dir: Path) -> Path:
    path = path_of(calibration.key, data_dir)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A running worker must never read half a file.
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    partial.write_text(calibration.model_dump_json(indent=2))
    return partial.replace(path)


async def save_to_store(calibration: Calibration, store: Store) -> None:
    await store.put(TABLE, {calibration.key: calibration.model_dump_json()})


async def find(trend_keys: Iterable[str], data_dir: Path, store: Store) -> dict[str, Trust]:
    """Finds the calibrations of each key's trend and choice questions. Of two copies, the newer counts."""
    copies = [_parse(row.encode(), f"{key} in the store") for key, row in (await store.root.table(TABLE)).items()]
    copies += [_parse(_read(path), str(path)) for path in folder(data_dir).glob("*.json")]
    newest = {copy.key: copy for copy in sorted(filter(None, copies), key=lambda copy: copy.created)}
    shut = await store.table(SHUT_GATES)
    return {
        trend_key: Trust(
            {key: calibration for key, calibration in newest.items() if key.startswith(trend_key)},
            shut.get(_audit_key(newest[trend_key])) if trend_key in newest else None,
        )
        for trend_key in trend_keys
    }


async def evidence(calibration: Calibration, store: Store) -> Evidence:
    return restored(Evidence, (await store.table(AUDITS)).get(_audit_key(calibration), "{}"), "a gate's audit")


async def save_evidence(calibration: Calibration, found: Evidence, store: Store) -> None:
    """Two workers may overwrite each other. That loses an audit whatever its outcome, so the test stays valid."""
    await store.put(AUDITS, {_audit_key(calibration): found.model_dump_json()})


async def shut_gate(calibration: Calibration, reason: str, store: Store) -> None:
    await store.put(SHUT_GATES, {_audit_key(calibration): reason})


def _audit_key(calibration: Calibration) -> str:
    """Calibrating again starts a new audit."""
    return f"{calibration.key}@{calibration.created.isoformat()}"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # reported as damaged


@lru_cache(1024)  # which also keeps a warning from being repeated
def _parse(content: bytes, source: str) -> Calibration | None:
    try:
        return restored(Calibration, content, source)
    except UnreadableState as error:
        log.warning("ignoring a calibration: %s", error)
        return None
