"""Decides which tokens go into each pass, and who gets cells.

There are no prefill or decode phases: every job lacks some tokens, and a pass has a budget of them.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import count

from headstart.engine.cache.chunks import ChunkedRope
from headstart.engine.cache.prefix_tree import Node, PrefixTree
from headstart.engine.chunk_copies import deliver, extend_by_injection
from headstart.engine.jobs import Job, Priority, Skipped
from headstart.engine.running import Piece, Running
from headstart.engine.shares import Shares

# After this many passes for queries alone, one also carries background work, so that nothing starves.
QUERY_PASSES_IN_A_ROW = 4
# A job that has had this many tokens goes to the back, so that one long prefill holds nobody up for long.
TIME_SLICE_TOKENS = 512
# A session that has had no job for this long is idle, and a pre-position may take its cells.
IDLE_SECONDS = 30
# After this long it is quiet, and is taken to have no feed that will need its cells soon.
QUIET_SECONDS = 300


@dataclass(frozen=True)
class Budgets:
    """The most tokens in any pass, and how many of them background work may have."""

    total: int
    refresh: int
    idle: int


@dataclass(slots=True)
class _Pinned:
    node: Node
    version: int
    ahead: bool
    spare: bool
    used_at: float
    tenant: str


class Scheduler:
    def __init__(
        self, total_cells: int, clock: Callable[[], float] = time.monotonic, rope: ChunkedRope | None = None
    ) -> None:
        self._clock = clock
        self._rope = rope
        self.tree = PrefixTree(total_cells)
        self._jobs: dict[Job, int] = {}  # each one's place in line
        self._places = count()
        self._running: dict[Job, Running] = {}
        self._pinned: dict[Hashable, _Pinned] = {}  # least recently used first
        self._query_passes = 0
        self._shares = Shares(total_cells)

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._to_back(job)

    def forget(self, key: Hashable) -> None:
        if pinned := self._pinned.pop(key, None):
            self.tree.release(pinned.node)

    def close(self, key: Hashable) -> None:
        """Forgets a key for good: jobs that are still waiting keep nothing under it."""
        self.forget(key)
        for job in self._jobs:
            if job.pin and job.pin.key == key:
                job.pin = None

    def schedule(self, budgets: Budgets) -> list[list[Piece]]:
        """The next pass, as one group of pieces for each job. Empty when there is nothing to do."""
        self.retire()
        sharing = self._query_passes >= QUERY_PASSES_IN_A_ROW
        reserved = budgets.total // 2 if sharing and self._shares.tenants(Priority.REFRESH) else 0
        # A reply takes a pass for each token, so passes that another tenant's flood fills are kept short.
        contended = self._shares.tenants(Priority.QUERY) > 1
        for_queries = min(budgets.total - reserved, budgets.refresh if contended else budgets.total)
        chosen = self._choose(Priority.QUERY, for_queries)
        self._query_passes += 1
        if not chosen or sharing:
            self._query_passes = 0
            chosen |= self._choose(Priority.REFRESH, min(budgets.refresh, budgets.total - sum(chosen.values())))
        chosen = chosen or self._choose(Priority.IDLE, budgets.idle)
        # Admission splits and joins nodes, so pieces are cut only once it is over.
        planned: dict[Node, int] = {}
        groups = [self._running[job].cut(allowance, planned) for job, allowance in chosen.items()]
        return [group for group in groups if group]

    def retire(self) -> None:
        """Frees the cells of jobs that are finished, failed or cancelled."""
        ended = {job for job in self._jobs if job.cancelled}
        ended.update(job for job, running in self._running.items() if not running.lacking())
        # Of two that keep their text under one key, the later in line has the last word.
        for job in sorted(ended, key=self._jobs.__getitem__):
            if job.export and self._rope and not job.cancelled:
                deliver(job, job.export, self._running[job].trunk, self._rope)
            self._remove(job)
            if not job.branches and not job.cancelled:
                job.complete()

    def _choose(self, priority: Priority, budget: int) -> dict[Job, int]:
        """Shares the budget out equally among tenants. What one leaves goes to those that want more."""
        chosen: dict[Job, int] = {}
        queues = self._shares.queues(priority)
        while queues and budget:
            share = max(1, budget // len(queues))
            wanting = []
            for queue in queues:
                given = self._serve(queue, min(share, budget), chosen)
                budget -= given
                if given == share:
                    wanting.append(queue)
            queues = wanting
        return chosen

    def _serve(self, queue: list[Job], budget: int, chosen: dict[Job, int]) -> int:
        """Adds one tenant's jobs to `chosen`, first come first served. A job takes cells only in its turn."""
        left = budget
        admitting = True
        for job in queue:
            if not left:
                break
            if job.cancelled:
                continue
            if job not in self._running and not (admitting and self._admit(job)):
                admitting = job.priority != Priority.QUERY  # or small queries could starve a large one
                continue
            if allowance := min(left, self._running[job].lacking() - chosen.get(job, 0)):
                chosen[job] = chosen.get(job, 0) + allowance
                left -= allowance
                self._charge(job, allowance)
        return budget - left

    def _charge(self, job: Job, tokens: int) -> None:
        running = self._running[job]
        running.served += tokens
        if running.served >= TIME_SLICE_TOKENS:
            running.served = 0
            self._to_back(job)

    def _to_back(self, job: Job) -> None:
        self._jobs[job] = next(self._places)
        self._shares.to_back(job)

    def _admit(self, job: Job) -> bool:
        """Gives a waiting job its cells, reusing the prefix that is cached. False if it has to wait, or is skipped."""
        if self._shares.must_wait(job):
            return False
        matched = self.tree.match(path := job.path, job.namespace)
        # Letting go of the outdated end of the session's last trunk first lets the new tokens take its place.
        self._pin(job, matched)
        cells = len(job.trunk) + job.branch_cells
        needed = cells - matched.end
        if needed > self.tree.budget.free and not self._make_room(job, needed):
            self.tree.release(matched)
            self._shares.refused(job)
            # The cells that other jobs hold will come back. Failing that, it is Algorithm 1's skip.
            if not any(other.priority <= job.priority for other in self._running):
                self._skip(job)
            return False
        if job.injection and self._rope:
            matched = extend_by_injection(self.tree, matched, job, job.injection, self._rope)
            if job.cancelled:
                self.tree.release(matched)
                return False
        job.cached = matched.path_computed()
        trunk = self.tree.extend(matched, path)
        self._pin(job, trunk)
        self._running[job] = Running(job, self.tree, trunk)
        self._shares.admitted(job, cells)
        return True

    def _make_room(self, job: Job, needed: int) -> bool:
        """Frees cells: caches and work done ahead first, then idle sessions. Only a query may take live state."""

        def short() -> bool:
            return needed > self.tree.budget.free

        def skip(priority: Priority, tenant: str | None = None) -> None:
            for other in [other for other in self._running if other.priority == priority]:
                if short() and tenant in (None, other.tenant):
                    self._skip(other)

        def evict(may: Callable[[_Pinned], bool], order: int = 1) -> None:
            for key in [key for key, pinned in self._pinned.items() if may(pinned)][::order] if short() else ():
                if short():
                    self.forget(key)

        now = self._clock()
        evict(lambda pinned: pinned.spare and now - pinned.used_at > IDLE_SECONDS)
        if short() and job.priority != Priority.IDLE:
            skip(Priority.IDLE)
            evict(lambda pinned: pinned.ahead or pinned.spare)
            evict(lambda pinned: now - pinned.used_at > QUIET_SECONDS)
            # Symbols get their bars in turn. Were the oldest to go, each would evict the next, and none stay cached.
            evict(lambda pinned: now - pinned.used_at > IDLE_SECONDS, order=-1)
        if short() and job.priority == Priority.QUERY:
            # Past its share, a tenant waits for the cells of its own queries, and leaves other tenants theirs.
            for tenant in [job.tenant] if self._shares.exceeds_share(job, needed) else self._tenants_by_cells():
                skip(Priority.REFRESH, tenant)
                evict(lambda pinned, tenant=tenant: pinned.tenant == tenant)  # type: ignore[misc]
        return not short()

    def _tenants_by_cells(self) -> list[str]:
        """Lists the tenants that have live state, from the one that pins the most."""
        cells = Counter({job.tenant: 0 for job in self._running})
        for pinned in self._pinned.values():
            cells[pinned.tenant] += pinned.node.end
        return [tenant for tenant, _ in cells.most_common()]

    def _pin(self, job: Job, node: Node) -> None:
        if job.pin is None:
            return
        previous = self._pinned.get(job.pin.key)
        if previous is None or previous.version <= job.pin.version:
            self.tree.hold(node)
            self.forget(job.pin.key)
            ahead = job.priority == Priority.IDLE
            self._pinned[job.pin.key] = _Pinned(node, job.pin.version, ahead, job.pin.spare, self._clock(), job.tenant)

    def _skip(self, job: Job) -> None:
        job.fail(Skipped())
        self._remove(job)

    def _remove(self, job: Job) -> None:
        del self._jobs[job]
        self._shares.removed(job)
        if running := self._running.pop(job, None):
            if job.pin and job.pin.with_text and (text := running.share_text()):
                self._pin(job, text)
                self.tree.release(text)
            running.release()
