"""The rules by which tenants share the tokens of a pass and the cells of the pool."""

from collections import Counter
from collections.abc import Iterable

from headstart.engine.jobs import Job, Priority


class Shares:
    """No rule binds a tenant that is alone, so it can use the whole engine."""

    def __init__(self, total_cells: int) -> None:
        self._total_cells = total_cells
        self._cells_of: dict[Job, int] = {}  # running queries
        self._held: Counter[str] = Counter()  # their cells, by tenant
        self._short_of_cells: set[Job] = set()
        self._rounds: Counter[Priority] = Counter()

    def queues(self, jobs: Iterable[Job], priority: Priority) -> list[list[Job]]:
        """Gives each tenant's jobs of one priority. The tenants take turns at being first."""
        by_tenant: dict[str, list[Job]] = {}
        for job in jobs:
            if job.priority == priority:
                by_tenant.setdefault(job.tenant, []).append(job)
        queues = [by_tenant[tenant] for tenant in sorted(by_tenant)]
        self._rounds[priority] += 1
        first = self._rounds[priority] % max(1, len(queues))
        return queues[first:] + queues[:first]

    def must_wait(self, job: Job) -> bool:
        """Says whether a query has to leave the cells that come free to another tenant, which lacks them."""
        others = (other for other in self._short_of_cells if other.tenant != job.tenant)
        return job.priority == Priority.QUERY and any(self._comes_after(job, other) for other in others)

    def exceeds_share(self, job: Job, needed: int) -> bool:
        """A tenant's only query never does, or a long one could not run at all."""
        held = self._held[job.tenant]
        return held > 0 and held + needed > self._total_cells // len(self._held)

    def refused(self, job: Job) -> None:
        if job.priority != Priority.IDLE:
            self._short_of_cells.add(job)

    def admitted(self, job: Job, cells: int) -> None:
        self._short_of_cells.discard(job)
        self._cells_of[job] = cells if job.priority == Priority.QUERY else 0
        self._held[job.tenant] += self._cells_of[job]

    def removed(self, job: Job) -> None:
        self._short_of_cells.discard(job)
        self._held[job.tenant] -= self._cells_of.pop(job, 0)

    def _comes_after(self, job: Job, other: Job) -> bool:
        if other.priority != Priority.QUERY:
            return self.exceeds_share(job, len(job.trunk) + job.branch_cells)
        return (self._held[job.tenant], job not in self._short_of_cells) > (self._held[other.tenant], False)
