"""Where calibrations are kept: as files in the data folder, and in the store for workers elsewhere."""

import uuid
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.lessons.stored.stored_files import readable
from headstart.schemas.calibration import Calibration

TABLE = "calibrations"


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


async def save(calibration: Calibration, data_dir: Path, store: Store | None) -> Path:
    path = save_to_folder(calibration, data_dir)
    if store:
        await save_to_store(calibration, store.root)
    return path


async def newest(data_dir: Path, store: Store | None) -> dict[str, Calibration]:
    """Gives every calibration by its key. Of two copies, the newer counts."""
    rows = await store.root.table(TABLE) if store else {}
    copies = readable(Calibration, rows, folder(data_dir).glob("*.json"))
    return {copy.key: copy for copy in sorted(copies, key=lambda copy: copy.created)}


async def names(data_dir: Path, store: Store | None) -> set[str]:
    """Lists the names under which calibrations are kept, whether or not they can be read."""
    rows = await store.root.table(TABLE) if store else {}
    stored = (key for key in rows if key.replace("-", "").isalnum())
    return {*stored, *(path.stem for path in folder(data_dir).glob("*.json"))}


async def remove(key: str, data_dir: Path, store: Store | None) -> None:
    for suffix in (".json", ".html"):
        path_of(key, data_dir).with_suffix(suffix).unlink(missing_ok=True)
    if store:
        await store.root.delete(TABLE, [key])
