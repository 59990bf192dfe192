"""Which model the calibrations and lessons under a fingerprint of format 1 belong to.

That fingerprint left out the tokenizer and some weight files, so several models can share it. The first model that a
worker runs under it claims it, in the store and in the data folder, and they then apply to no other.
"""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.lessons.stored.stored_files import read_or_empty

log = logging.getLogger(__name__)

TABLE = "format-1-fingerprints"


def names_in_folder(current: str, former: str, data_dir: Path) -> list[str]:
    """Lists the fingerprints that apply to a model, as far as the data folder knows, and claims nothing."""
    return [current, former] if _claimant(former, data_dir) in (None, current) else [current]


async def claim(current: str, former: str, data_dir: Path, store: Store) -> bool:
    """Says whether the former name is this model's. Each of two claims restores the other after a kill or a loss."""
    await store.root.swap(TABLE, former, None, _claimant(former, data_dir) or current, even_if_full=True)
    in_store = await store.root.row(TABLE, former) or current
    try:
        _write_once(data_dir / TABLE / former, in_store)
    except OSError as error:
        log.warning("cannot note the model's fingerprint in %s, so only the store has it: %s", data_dir, error)
    return in_store == current and former in names_in_folder(current, former, data_dir)


def _claimant(former: str, data_dir: Path) -> str | None:
    return read_or_empty(data_dir / TABLE / former).decode(errors="replace").strip() or None


def _write_once(path: Path, text: str) -> None:
    """A link appears whole, and fails if the name is taken."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".partial") as partial, suppress(FileExistsError):
        partial.write(text)
        partial.flush()
        os.fsync(partial.fileno())
        Path(partial.name).chmod(0o644)
        os.link(partial.name, path)
