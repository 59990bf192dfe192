"""Finds the primary through Redis Sentinel."""

from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import BlockingConnectionPool
from redis.asyncio.connection import parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from headstart.schemas.errors import InvalidInput

SCHEMES = "redis+sentinel://", "rediss+sentinel://"
FORM = "redis+sentinel://[user:password@]host:port[,host:port]/SERVICE[/db]"
DEFAULT_PORT = 26379
# A Sentinel that hangs must leave time to ask the next before a lease ends.
TIMEOUT_SECONDS = 1


class _WaitingPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Sentinel's own pool fails a command once all its connections are busy. This one waits."""


class Sentinels:
    def __init__(self, url: str) -> None:
        """The URL's user and password are the servers'. Sentinel's own go in `?sentinel_password=` and the like."""
        try:
            parts = urlsplit(url)
            login, at, hosts = parts.netloc.rpartition("@")
            service, _, database = parts.path.strip("/").partition("/")
            listed = [urlsplit(f"//{host}") for host in hosts.split(",")]
            addresses = [(each.hostname or "", each.port or DEFAULT_PORT) for each in listed]
            options: dict[str, Any] = dict(parse_url(f"redis://{login}{at}primary/{int(database or 0)}?{parts.query}"))
            if not service or not all(host for host, _ in addresses):
                raise ValueError
        except ValueError:
            raise InvalidInput(f"--redis must be of the form {FORM}") from None
        del options["host"]
        options["ssl"] = parts.scheme.startswith("rediss")
        own = {name: value for name, value in options.items() if name.startswith("ssl")}
        own |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        own |= dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT_SECONDS)
        self._service = unquote(service)
        self._options = options
        self._sentinel = Sentinel(addresses, sentinel_kwargs=own)

    def pool(self, **options: Any) -> BlockingConnectionPool:
        return _WaitingPool(self._service, self._sentinel, **options | self._options)  # type: ignore[no-untyped-call]

    async def primary(self) -> tuple[str, int]:
        host, port = await self._sentinel.discover_master(self._service)
        return host, port

    async def close(self) -> None:
        for client in self._sentinel.sentinels:
            await client.aclose()


def passwords(url: str) -> list[str]:
    """Lists the passwords in any Redis URL, as written and decoded, so that logs can hide them."""
    found: list[str] = []
    with suppress(ValueError):
        parts = urlsplit(url)
        found += [parts.password, unquote(parts.password)] if parts.password else []
        found += [value for name, value in parse_qsl(parts.query) if name.endswith("password")]
    return found
