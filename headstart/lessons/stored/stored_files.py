"""Reads the calibrations and lessons that users keep. A damaged one is passed over with a warning."""

import logging
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from headstart.schemas.base import M, restored
from headstart.schemas.errors import UnreadableState

log = logging.getLogger(__name__)


def readable(kind: type[M], rows: Mapping[str, str], paths: Iterable[Path]) -> list[M]:
    """Takes copies from a table of the store, and from files."""
    copies = [(row.encode(), f"{key} in the store") for key, row in rows.items()]
    copies += [(read_or_empty(path), str(path)) for path in paths]
    return [found for copy in copies if (found := _parse(kind, *copy))]


def read_or_empty(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # reported as damaged


@lru_cache(1024)  # which also keeps a warning from being repeated
def _parse(kind: Any, content: bytes, source: str) -> Any:
    try:
        return restored(kind, content, source)
    except UnreadableState as error:
        log.warning("ignoring a %s: %s", kind.__name__.lower(), error)
        return None
