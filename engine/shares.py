"""The rules by which tenants share the tokens of a pass and the cells of the pool."""

from collections import Counter

from headstart.engine.jobs import Job, Priority


class Shares:
    """Each tenant's queues and cells. No rule binds a tenant that is alone, so it can use the whole engine."""

    def __init__(self, total_cells: int) -> None:
        self._total_cells = total_cells
        self._queues: dict[Priority, dict[str, dict[Job, None]]] = {priority: {} for priority in Priority}
        self._cells_of: dict[Job, int] = {}  # running queries
        self._held: Counter[str] = Counter()  # their cells, by tenant
        self._short_of_cells: set[Job] = set()
        self._rounds = dict.fromkeys(Priority, 0)

    def to_back(self, job: Job) -> None:
        """Puts a job, new or not, last among its tenant's of its priority."""
        queue = self._queues[job.priority].setdefault(job.tenant, {})
        queue.pop(job, None)
        queue[job] = None

    def tenants(self, priority: Priority) -> int:
        """Counts those that have jobs of this priority."""
        return len(self._queues[priority])

    def queues(self, priority: Priority) -> list[list[Job]]:
        """Gives each tenant's jobs of one priority. The tenants take turns at being first."""
        by_tenant = self._queues[priority]
        queues = [list(by_tenant[tenant]) for tenant in sorted(by_tenant)]
        self._rounds[priority] += 1
        first = self._rounds[priority] % max(1, len(queues))
        return queues[first:] + queues[:first]

    def must_wait(self, job: Job) -> bool:
        """Says whether a query has to leave the cells that come free to another tenant, which lacks them."""
        if not self._short_of_cells:
            return False
        others = (other for other in self._short_of_cells if other.tenant != job.tenant)
        return job.priority == Priority.QUERY and any(self._comes_after(job, other) for other in others)

    def exceeds_share(self, job: Job, needed: int) -> bool:
        """Says whether a query would take more than its tenant's share. A lone one never does, so that it can run."""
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
        by_tenant = self._queues[job.priority]
        del by_tenant[job.tenant][job]
        if not by_tenant[job.tenant]:
            del by_tenant[job.tenant]

    def _comes_after(self, job: Job, other: Job) -> bool:
        if other.priority != Priority.QUERY:
            return self.exceeds_share(job, len(job.trunk) + job.branch_cells)
        return (self._held[job.tenant], job not in self._short_of_cells) > (self._held[other.tenant], False)
