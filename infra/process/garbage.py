"""Keeps Python's full garbage collections short. One through 10,000 sessions stops the process for a second."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SLOW_SECONDS = 0.04
# About 20 million new objects, of which a session has some 240.
FREEZES_BEFORE_THAW = 256
# With Python's 700, a batch of records outlives two collections, and counts as old.
YOUNG_OBJECTS = 10_000
YOUNG_COLLECTIONS = 4


class _Freezer:
    """Freezes what has survived a slow collection, so that later ones pass it over.

    A frozen object is still freed with its last reference, unless it is in a cycle. For those, all is thawed at times.
    """

    def __init__(self) -> None:
        self._began = 0.0
        self._freezes = 0

    def __call__(self, phase: str, about: dict[str, Any]) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif about["generation"] == 2 and time.thread_time() - self._began >= SLOW_SECONDS:
            if self._freezes < FREEZES_BEFORE_THAW:
                self._freezes += 1
                gc.freeze()
            else:
                self._freezes = 0
                gc.unfreeze()


@contextmanager
def short_collections() -> Iterator[None]:
    """Enter it before the start, at which a worker takes on its sessions."""
    gc.callbacks.append(freezer := _Freezer())
    thresholds = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS, YOUNG_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(freezer)
        # Otherwise Triton, which torch imports, reports at exit what was frozen as leaked.
        gc.unfreeze()
