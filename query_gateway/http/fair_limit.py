"""A limit that one tenant cannot use up for the others."""


class FairLimit:
    """A tenant may take whatever is free. Once nothing is, it may still take its equal share of the limit.

    Nothing is taken back from a tenant that came first, so the total can pass the limit by the others' shares.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self.total = 0
        self._held: dict[str, int] = {}  # only tenants that hold something

    def allows(self, tenant: str, amount: int = 1) -> bool:
        if self.total + amount <= self.most:
            return True
        tenants = len(self._held) + (tenant not in self._held)
        return self._held.get(tenant, 0) + amount <= self.most // tenants

    def take(self, tenant: str, amount: int = 1) -> None:
        self.total += amount
        if held := self._held.pop(tenant, 0) + amount:
            self._held[tenant] = held

    def give_back(self, tenant: str, amount: int = 1) -> None:
        self.take(tenant, -amount)
