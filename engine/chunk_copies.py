"""The scheduler's two copies of keys and values: into a job's trunk as it starts, and out of it as it ends."""

import logging
from collections.abc import Iterator
from concurrent.futures import InvalidStateError
from contextlib import contextmanager, suppress

from headstart.engine.cache.cells import Cells
from headstart.engine.cache.chunks import ChunkedRope, Injection
from headstart.engine.cache.prefix_tree import Node, PrefixTree
from headstart.engine.jobs import Export, Job
from headstart.schemas.errors import Unavailable

log = logging.getLogger(__name__)


def extend_by_injection(tree: PrefixTree, matched: Node, job: Job, injection: Injection, rope: ChunkedRope) -> Node:
    """Extends a matched prompt to the end of its injected part."""
    node = tree.extend(matched, job.trunk[: injection.start])
    start = node.end
    chunks = injection.rest(node.end)

    def fill(cells: Cells) -> None:
        with _failing(job):
            rope.inject(chunks, cells, start)

    return tree.extend(node, job.path[: injection.end], fill)


def deliver(job: Job, export: Export, trunk: Node, rope: ChunkedRope) -> None:
    cells = trunk.path_cells()
    with _failing(job), suppress(InvalidStateError):
        export.chunks.set_result([rope.extract(cells[part.start : part.stop], part.start) for part in export.parts])


@contextmanager
def _failing(job: Job) -> Iterator[None]:
    """Fails the job, and not the engine, if a copy finds no memory outside the pool."""
    try:
        yield
    except (RuntimeError, MemoryError):
        log.exception("a note's keys and values could not be copied")
        job.fail(Unavailable("a note's keys and values could not be copied: lower --notes-mb or --pool-mb"))
