"""Posts signed messages as Standard Webhooks specifies, to the hosts that the operator has allowed and no other."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from http import HTTPStatus
from typing import Any

import httpcore2
import httpx2
from standardwebhooks import Webhook

from headstart.schemas.errors import Forbidden, InvalidInput, Unavailable

REPLY_SECONDS = 15
# How long one of a name's addresses may take to connect, if there is another to try.
ADDRESS_SECONDS = 2
KEEP_ALIVE_SECONDS = 5
# A reply's body means nothing, and is read only so that its connection can serve the next message.
BODY_BYTES, BODY_SECONDS = 2**16, 1
LONGEST_WAIT_SECONDS = 3600
# These refuse a firing's JSON, or would make mentions of its text.
_CHATS = re.compile(r"https://(hooks\.slack(-gov)?\.com/services|discord(app)?\.com/api/webhooks)/", re.IGNORECASE)
_ALLOWED = re.compile(r"([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(?::([1-9][0-9]{0,4}))?")

Post = Callable[[str, str, str], Awaitable[None]]
"""Takes a secret, a message's id and its JSON. It returns once the receiver has replied with a 2xx."""


class Refused(Unavailable):
    """The receiver is up, and replied with another status than 2xx."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds
        """How long it is to be left alone."""


class Gone(Refused):
    """The receiver wants no more messages at this URL."""


def allowed_host(given: str) -> str:
    """Checks a value of `--allow-webhook`, and gives the form in which it is compared."""
    if not (found := _ALLOWED.fullmatch(given.lower())) or int(found[2] or 0) >= 2**16:
        raise InvalidInput("give HOST or HOST:PORT, such as desk.example.com or 127.0.0.1:9000")
    return given.lower()


def receiver_of(url: str) -> str:
    """Gives HOST:PORT as the client that posts will read it. That much of a URL may be logged."""
    try:
        parts = httpx2.URL(url)
        host = parts.raw_host.decode().lower()
    except (httpx2.InvalidURL, ValueError):
        raise InvalidInput("webhook: this is no valid URL") from None
    return f"{f'[{host}]' if ':' in host else host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def check_allowed(url: str, allowed: Iterable[str], field: str = "webhook") -> None:
    if _CHATS.match(url):
        raise InvalidInput("webhook: Slack and Discord take a message of their own kind: give this URL to --notify")
    receiver = receiver_of(url)
    if not {receiver, receiver.rpartition(":")[0]} & set(allowed):
        raise Forbidden(f"{field}: the operator has not allowed this host: start with --allow-webhook {receiver}")


@asynccontextmanager
async def posting(url: str, allowed: Iterable[str]) -> AsyncIterator[Post]:
    """Each caller has a connection of its own. It follows no redirect and uses no proxy, which are other hosts."""
    check_allowed(url, allowed)
    tls = await asyncio.to_thread(_tls_context) if url.lower().startswith("https") else None
    pool = httpcore2.AsyncConnectionPool(tls, keepalive_expiry=KEEP_ALIVE_SECONDS, network_backend=_Connector())
    async with pool:
        yield partial(_post, pool, httpx2.URL(url), receiver_of(url))


class _Connector(httpcore2.AnyIOBackend):
    """Looks each name up on a thread of its own. A silent name server would fill the loop's few, which all share."""

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(_thread_of(host), look_up)
        *earlier, last = (str(each[4][0]) for each in found)
        for address in earlier:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await super().connect_tcp(address, port, ADDRESS_SECONDS)
        return await super().connect_tcp(last, port)


async def _post(
    pool: httpcore2.AsyncConnectionPool, url: httpx2.URL, receiver: str, secret: str, message_id: str, body: str
) -> None:
    now = datetime.now(UTC)
    status = 0
    target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    headers = [
        ("host", url.netloc.decode()),
        ("user-agent", "headstart"),
        ("content-type", "application/json"),
        ("webhook-id", message_id),
        ("webhook-timestamp", str(int(now.timestamp()))),
        ("webhook-signature", Webhook(secret).sign(message_id, now, body)),
    ]
    try:
        async with (
            asyncio.timeout(REPLY_SECONDS),
            pool.stream("POST", target, headers=headers, content=body.encode()) as response,
        ):
            status = response.status
            await _discard_body(response)
    except (OSError, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException) as error:
        if not status and isinstance(error, TimeoutError):
            raise Unavailable(f"{receiver} did not reply within {REPLY_SECONDS} s") from None
        if not status:
            raise Unavailable(f"cannot post to {receiver}: {cause_of(error)}") from None
    if not HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
        hint = ", and redirects are not followed" if httpx2.codes.is_redirect(status) else ""
        kind = Gone if status == HTTPStatus.GONE else Refused
        raise kind(f"{receiver} replied with status {status}{hint}", _retry_after(response))


def _retry_after(response: httpcore2.Response) -> float:
    """The header holds seconds or a date."""
    given = httpx2.Headers(response.headers).get("retry-after", "")
    for read in (float, lambda text: (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()):
        with suppress(ValueError, TypeError, OverflowError):
            return min(max(0, read(given)), LONGEST_WAIT_SECONDS)
    return 0


async def _discard_body(response: httpcore2.Response) -> None:
    read = 0
    async with asyncio.timeout(BODY_SECONDS):
        async for chunk in response.aiter_stream():
            if (read := read + len(chunk)) > BODY_BYTES:
                break


def cause_of(error: BaseException) -> str:
    """Never the error's own text, which can repeat the URL or what the receiver sent."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({getattr(cause, 'verify_message', None) or cause.reason})"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno) if cause.errno > 0 else "its name could not be resolved"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the system's authorities takes tens of milliseconds."""
    return ssl.create_default_context()


@cache
def _thread_of(host: str) -> ThreadPoolExecutor:
    """Only allowed hosts come here, so there are few."""
    return ThreadPoolExecutor(1, f"look up {host}")
