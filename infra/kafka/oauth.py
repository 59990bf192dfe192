"""Bearer tokens for Kafka, from an OAuth server or from a function of the user's."""

import asyncio
import logging
import pkgutil
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx2
from aiokafka import conn
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from headstart.schemas.errors import InvalidInput

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
# The share of a token's life after which the next is asked for, as in Kafka's own clients.
REFRESH_AT = 0.8
# How long a token that the broker has refused is still offered, so that the OAuth server is not asked at every try.
REFUSED_SECONDS = 10

Provider = Callable[[], str | tuple[str, float]]
"""Gives a token, or a token and when it expires, in milliseconds since 1970. That is what MSK's signer gives."""


def imported(name: str) -> Provider:
    try:
        provider: Provider = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"--kafka-token-provider must be MODULE:FUNCTION, on Python's path: {error}") from None
    if not callable(provider):
        raise InvalidInput(f"--kafka-token-provider must be MODULE:FUNCTION, and {name} is no function")
    return provider


def client_credentials(url: str, client: tuple[str, str], scope: str | None, tls: ssl.SSLContext) -> Provider:
    def ask() -> str | tuple[str, float]:
        form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {})}
        asked = time.time()
        response = httpx2.post(url, data=form, auth=client, verify=tls, timeout=TIMEOUT_SECONDS, trust_env=False)
        if not response.is_success:
            raise ValueError(f"{url} answered {response.status_code}")
        token = response.json()["access_token"]
        seconds = response.json().get("expires_in")
        return (token, 1000 * (asked + float(seconds))) if seconds else token

    return ask


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Keeps one token for all of a process's connections. One with no expiry is asked for at every connection."""

    def __init__(self, provider: Provider, extensions: Mapping[str, str]) -> None:
        self._provider = provider
        self._extensions = extensions
        self._token = ""
        self._refresh_at = 0.0
        self._expires_at = 0.0
        self._asking = threading.Lock()
        self.failure: str | None = None
        """Why the last try gave no token, which aiokafka does not pass on."""
        self.refusal: str | None = None
        """What the broker said, if it refused the last token that it was offered."""

    async def token(self) -> str:
        try:
            if time.time() >= self._refresh_at:
                await asyncio.wait_for(asyncio.to_thread(self._refresh), 2 * TIMEOUT_SECONDS)
        except Exception as error:
            failure = f"no OAuth token: {type(error).__name__}: {str(error) or 'it did not come in time'}"
            if failure != self.failure:
                log.warning("%s", failure)
            self.failure = failure
            if time.time() >= self._expires_at:
                # Any other error would end aiokafka's tasks, which try again after this one.
                raise KafkaConnectionError(failure) from None
        return self._token

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def check_reply(self, reply: bytes) -> None:
        """The broker's reply to a token is empty, or says why it is refused (RFC 7628)."""
        self.refusal = f"the broker refused the OAuth token: {reply[:200].decode(errors='replace')}" if reply else None
        if self.refusal:
            self._refresh_at = min(self._refresh_at, time.time() + REFUSED_SECONDS)
            raise KafkaConnectionError(self.refusal)

    def _refresh(self) -> None:
        # A provider that hangs must not come to hold all of the process's threads.
        if not self._asking.acquire(timeout=TIMEOUT_SECONDS):
            raise TimeoutError
        try:
            if (now := time.time()) < self._refresh_at:
                return
            given = self._provider()
            token, expires_ms = (given, 0.0) if isinstance(given, str) else given
            if not isinstance(token, str) or not token.strip() or not token.strip().isprintable():
                raise ValueError("a token must be one line of text")
            self._token = token.strip()
            self._expires_at = expires_ms / 1000
            self.failure = None
            self._refresh_at = now + REFRESH_AT * (self._expires_at - now)
        finally:
            self._asking.release()


class _Authenticator(conn.OAuthAuthenticator):  # type: ignore[misc]
    """aiokafka's own takes a refusal for a login, after which a producer waits for ever. It has no public hook."""

    async def step(self, payload: bytes | None) -> Any:
        if payload is not None and isinstance(tokens := self._sasl_oauth_token_provider, Tokens):
            tokens.check_reply(payload)
        return await super().step(payload)


conn.OAuthAuthenticator = _Authenticator
