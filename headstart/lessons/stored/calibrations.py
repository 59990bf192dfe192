"""Where a tenant's calibrations are kept: as files in the data folder, and in the store for workers elsewhere.

Its own have names that end in `OWN`. Those without are from earlier releases, and serve every tenant.
"""

import uuid
from collections.abc import Container
from functools import cache
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.lessons.stored import audits
from headstart.lessons.stored.lessons import home
from headstart.lessons.stored.stored_files import readable
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.calibration import Calibration

TABLE, OWN = "calibrations", ".own"
SHIPPED = Path(__file__).with_name("shipped.json")


@cache
def shipped() -> Calibration:
    """Gives the trend's, for a CPU's default model and the default profile. `make calibration` remakes it."""
    return Calibration.model_validate_json(SHIPPED.read_bytes())


def with_shipped(stored: dict[str, Calibration], audited: Container[str]) -> dict[str, Calibration]:
    """Adds the shipped one once the audit's table has it, which shows that a worker of this tenant uses it."""
    return {shipped().key: shipped()} | stored if audits.key_of(shipped()) in audited else stored


def folder(data_dir: Path, tenant: str = DEFAULT_TENANT) -> Path:
    return home(data_dir, tenant) / "calibrations"


def path_of(key: str, data_dir: Path, tenant: str = DEFAULT_TENANT) -> Path:
    return folder(data_dir, tenant) / f"{key}{OWN}.json"


def save_to_folder(calibration: Calibration, data_dir: Path, tenant: str = DEFAULT_TENANT) -> Path:
    path = path_of(calibration.key, data_dir, tenant)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A running worker must never read half a file.
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    partial.write_text(calibration.model_dump_json(indent=2))
    return partial.replace(path)


async def save_to_store(calibration: Calibration, store: Store) -> None:
    await store.put(TABLE, {calibration.key + OWN: calibration.model_dump_json()})


async def save(calibration: Calibration, data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> Path:
    path = save_to_folder(calibration, data_dir, tenant)
    if store:
        await save_to_store(calibration, store.of_tenant(tenant))
    return path


async def newest(data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> dict[str, Calibration]:
    """Gives the stored ones that apply to a tenant, by key. Its own come before shared ones, and then the newer."""
    found: dict[str, Calibration] = {}
    kept = {owner: await _kept(data_dir, store, owner) for owner in {DEFAULT_TENANT, tenant}}
    for own, (rows, paths) in ((False, kept[DEFAULT_TENANT]), (True, kept[tenant])):
        rows = {name: row for name, row in rows.items() if name.endswith(OWN) == own}
        copies = readable(Calibration, rows, (path for path in paths if path.stem.endswith(OWN) == own))
        found |= {copy.key: copy for copy in sorted(copies, key=lambda copy: copy.created)}
    return found


async def names(data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> set[str]:
    """Lists the keys that a tenant can remove, whether or not they can be read. Shared ones are the default's."""
    rows, paths = await _kept(data_dir, store, tenant)
    stored = (key for name in rows if (key := name.removesuffix(OWN)).replace("-", "").isalnum())
    return {*stored, *(path.stem.removesuffix(OWN) for path in paths)}


async def remove(key: str, data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> None:
    for name in (key, key + OWN):
        for suffix in (".json", ".html"):
            (folder(data_dir, tenant) / f"{name}{suffix}").unlink(missing_ok=True)
        if store:
            await store.of_tenant(tenant).delete(TABLE, [name])


async def _kept(data_dir: Path, store: Store | None, tenant: str) -> tuple[dict[str, str], list[Path]]:
    rows = await store.of_tenant(tenant).table(TABLE) if store else {}
    return rows, list(folder(data_dir, tenant).glob("*.json"))
