"""Posts signed messages as Standard Webhooks specifies, to the hosts that the operator has allowed and no other."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import cache, partial

import httpx2
from standardwebhooks import Webhook

from headstart.schemas.errors import Forbidden, InvalidInput, Unavailable

REPLY_SECONDS = 15
# A reply's body means nothing, and is read only so that its connection can serve the next message.
BODY_BYTES, BODY_SECONDS = 2**16, 1
_ALLOWED = re.compile(r"([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(?::([1-9][0-9]{0,4}))?")

Post = Callable[[str, str, str], Awaitable[None]]
"""Takes a secret, a message's id and its JSON. It returns once the receiver has replied with a 2xx."""


class Refused(Unavailable):
    """The receiver is up, and replied with another status than 2xx."""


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


def check_allowed(url: str, allowed: Iterable[str]) -> None:
    receiver = receiver_of(url)
    if not {receiver, receiver.rpartition(":")[0]} & set(allowed):
        raise Forbidden(f"webhook: the operator has not allowed this host: start with --allow-webhook {receiver}")


@asynccontextmanager
async def posting(url: str, allowed: Iterable[str]) -> AsyncIterator[Post]:
    """Each caller has a connection of its own. No proxy is used, since that would be another host."""
    check_allowed(url, allowed)
    tls = await asyncio.to_thread(_tls_context) if url.lower().startswith("https") else _no_trust()
    async with httpx2.AsyncClient(verify=tls, trust_env=False, follow_redirects=False, timeout=None) as http:
        yield partial(_post, http, url)


async def _post(http: httpx2.AsyncClient, url: str, secret: str, message_id: str, body: str) -> None:
    now, receiver = datetime.now(UTC), receiver_of(url)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            response = await http.send(http.build_request("POST", url, content=body, headers=headers), stream=True)
    except TimeoutError:
        raise Unavailable(f"{receiver} did not reply within {REPLY_SECONDS} s") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise Unavailable(f"cannot post to {receiver}: {_cause(error)}") from None
    await _discard_body(response)
    if not response.is_success:
        hint = ", and redirects are not followed" if response.is_redirect else ""
        raise Refused(f"{receiver} replied with status {response.status_code}{hint}")


async def _discard_body(response: httpx2.Response) -> None:
    try:
        with suppress(TimeoutError, httpx2.HTTPError):
            async with asyncio.timeout(BODY_SECONDS):
                async for _ in response.aiter_raw():
                    if response.num_bytes_downloaded > BODY_BYTES:
                        break
    finally:
        await response.aclose()


def _cause(error: BaseException) -> str:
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
def _no_trust() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
