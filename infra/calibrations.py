"""Where calibrations are kept: as files in the data folder, and in the store for workers elsewhere."""

import logging
import uuid
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.schemas.base import validated
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import InvalidInput

log = logging.getLogger(__name__)

TABLE = "calibrations"


def calibration_path(data_dir: Path, key: str) -> Path:
    return data_dir / "calibrations" / f"{key}.json"


def save_to_folder(calibration: Calibration, data_dir: Path) -> Path:
    path = calibration_path(data_dir, calibration.key)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A running worker must never read half a file.
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    partial.write_text(calibration.model_dump_json(indent=2))
    return partial.replace(path)


async def save_to_store(calibration: Calibration, store: Store) -> None:
    await store.put(TABLE, {calibration.key: calibration.model_dump_json()})


async def find(keys: Iterable[str], data_dir: Path, store: Store) -> dict[str, Calibration]:
    """Where both places have one, the newer."""
    in_store = await store.table(TABLE)
    found = {}
    for key in keys:
        path = calibration_path(data_dir, key)
        copies = [_parse(path.read_bytes(), str(path))] if path.is_file() else []
        copies += [_parse(in_store[key].encode(), f"{key} in the store")] if key in in_store else []
        if readable := [copy for copy in copies if copy]:
            found[key] = max(readable, key=lambda copy: copy.created)
    return found


@lru_cache(256)  # which also keeps a warning from being repeated
def _parse(content: bytes, source: str) -> Calibration | None:
    try:
        return validated(Calibration, content, source)
    except InvalidInput as error:
        log.warning("ignoring a calibration that is damaged, or from a newer release: %s", error)
        return None
