"""The client's HTTP: paths, keys, retries and errors."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from headstart.cluster.response_reader import checked
from headstart.infra.settings import DEFAULT_URL
from headstart.schemas.base import M, check_name, validated
from headstart.schemas.errors import InvalidInput, Overloaded, Unavailable

RETRY_SECONDS = 0.5


class Unreachable(Unavailable):
    """Nothing listens at the URL. Trying again would only delay the error for a wrong one."""


class Page(Protocol):
    next: str | None


P = TypeVar("P", bound=Page)


def path_of(collection: str, /, *names: str, sessions: Sequence[str] = (), **query: Any) -> str:
    """Builds a route's path. None is left out, a list is repeated, and `sessions` are joined by plain commas."""
    given = httpx2.QueryParams({name: value for name, value in query.items() if value is not None})
    listed = ",".join(map(quoted, sessions))
    parameters = "&".join(filter(None, [str(given), listed and f"sessions={listed}"]))
    return "/".join(["/v1", collection, *map(quoted, names)]) + (f"?{parameters}" if parameters else "")


def query_of(kind: type[BaseModel], given: Mapping[str, object]) -> dict[str, Any]:
    return validated(kind, given).model_dump(mode="json", by_alias=True, exclude_defaults=True)


async def paged(page_at: Callable[..., Awaitable[P]]) -> AsyncIterator[P]:
    """Gives each page in turn. `page_at` takes the `next` of the one before."""
    yield (page := await page_at(next=None))
    while page.next is not None:
        yield (page := await page_at(next=page.next))


def quoted(name: str) -> str:
    try:
        return quote(check_name(name), safe="")
    except ValueError as error:
        raise InvalidInput(f"an id or a name {error}") from None


class Transport:
    def __init__(self, url: str, api_key: str | None, retries: int) -> None:
        self._url = url
        self._retries = retries
        if api_key and not (api_key.isascii() and api_key.isprintable() and " " not in api_key):
            raise InvalidInput("an API key is printable ASCII with no spaces")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        with self._reaching_server():
            # The server bounds every wait.
            self._http = httpx2.AsyncClient(base_url=url, headers=headers, timeout=httpx2.Timeout(None, connect=5))

    async def call(
        self,
        reply: type[M],
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> M:
        """Sends a request, and tries again under one idempotency key. A header of None is left out."""
        content = _encoded(body)
        sent = {name: value for name, value in (headers or {}).items() if value is not None}
        if method != "GET":
            sent["Idempotency-Key"] = uuid.uuid4().hex
        attempt = 0
        while True:
            try:
                with self._reaching_server():
                    response = await self._http.request(method, path, content=content, headers=sent)
                return self._read(reply, checked(response))
            except (Unavailable, Overloaded) as error:
                if attempt == self._retries or (isinstance(error, Unreachable) and not attempt):
                    raise
            await asyncio.sleep(RETRY_SECONDS * 2**attempt)
            attempt += 1

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, body: object = None, **options: Any
    ) -> AsyncIterator[httpx2.EventSource]:
        with self._reaching_server():
            async with self._http.stream(method, path, content=_encoded(body), **options) as response:
                if not response.is_success:
                    await response.aread()
                    checked(response)
                yield httpx2.EventSource(response)

    async def close(self) -> None:
        await self._http.aclose()

    def _read(self, reply: type[M], content: bytes) -> M:
        """Parses a reply. It ignores unknown fields at any depth, since a later server may add some."""
        try:
            return reply.model_validate_json(content, extra="ignore")
        except ValidationError as error:
            raise InvalidInput.naming(error.errors(), f"the reply of {self._url}") from None

    @contextmanager
    def _reaching_server(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol, httpx2.InvalidURL) as error:
            raise Unreachable(
                f"cannot reach a server at {self._url} ({error}): start `headstart serve`, or correct the URL"
            ) from None
        except httpx2.TransportError as error:
            raise Unavailable(f"the connection to {self._url} broke ({error!r})") from None


class Calls:
    """What the groups of calls share: one connection."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retries: int = 2) -> None:
        """By default the URL and the key come from HEADSTART_URL and HEADSTART_API_KEY."""
        url = url or os.environ.get("HEADSTART_URL") or DEFAULT_URL
        self.url = url if "://" in url else f"http://{url}"
        self.api_key = os.environ.get("HEADSTART_API_KEY") if api_key is None else api_key
        self._transport = Transport(self.url, self.api_key, retries)
        self._call = self._transport.call

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()


def _encoded(body: object) -> bytes | None:
    try:
        return None if body is None else to_json(body, exclude_none=True, fallback=_plain)
    except (PydanticSerializationError, TypeError) as error:
        raise InvalidInput(f"this cannot be sent as JSON: {error}") from None


def _plain(value: Any) -> object:
    """NumPy's numbers and times."""
    if not hasattr(value, "dtype"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.astype("datetime64[us]").item() if value.dtype.kind == "M" else value.item()
