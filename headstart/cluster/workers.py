"""The workers as one process sees them: its own, if it has one, and the way to each of the others."""

import secrets
from typing import Protocol

import httpx2

from headstart.cluster.remote_worker import RemoteWorker
from headstart.infra.store.base import Store
from headstart.schemas.errors import NotOwner, Unavailable
from headstart.schemas.mutations import Owner

NOT_LOADED = "the worker is loading its model, or stopping: /readyz says when it is ready"


class LoadedHost(Protocol):
    async def of_tenant(self, tenant: str) -> Owner: ...

    def holds(self, tenant: str, session_id: str) -> bool:
        """Says whether the worker believes that it owns the session."""

    def check_alive(self) -> None:
        """Raises `Unavailable` if the engine has died, or is stuck."""


class LocalWorker:
    def __init__(self, address: str) -> None:
        self.address = address
        self.token = secrets.token_hex(24)
        self.host: LoadedHost | None = None
        """Absent while the model loads, and once the worker is stopping."""

    def loaded(self) -> LoadedHost:
        if self.host is None:
            raise Unavailable(NOT_LOADED)
        return self.host

    async def of_tenant(self, tenant: str) -> Owner:
        if self.host is None:
            raise NotOwner(NOT_LOADED)
        return await self.host.of_tenant(tenant)


class Workers:
    def __init__(self, store: Store, local: LocalWorker | None) -> None:
        self.store = store
        self.local = local
        self._tokens: dict[str, str] = {}
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=2),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
            trust_env=False,
        )

    async def reach(self, address: str, tenant: str) -> Owner:
        if self.local and address == self.local.address:
            return await self.local.of_tenant(tenant)
        if address not in self._tokens:
            self._tokens = {worker.address: worker.token for worker in await self.store.workers()}
        if address not in self._tokens:
            raise NotOwner(f"the worker at {address} is gone")
        return RemoteWorker(self._http, address, self._tokens[address], tenant)

    def forget(self, address: str) -> None:
        """Drops a worker's token, since it has a new one after each start."""
        self._tokens.pop(address, None)

    async def check_ready(self) -> None:
        workers = await self.store.workers()
        if self.local:
            self.local.loaded().check_alive()
        elif not workers:
            raise no_worker()
        await self.store.check_writable()

    async def close(self) -> None:
        await self._http.aclose()


def no_worker() -> Unavailable:
    return Unavailable("no worker is running: start `headstart worker` with the same --redis")
