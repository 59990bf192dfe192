"""Decides who is let in: from which page, under which key, and to do what."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from headstart.infra.settings import ServerSettings
from headstart.schemas.access import ApiKey, Grant, Scope
from headstart.schemas.chat import POSTED
from headstart.schemas.errors import Forbidden, InvalidInput, Unauthorized

ADMIN = Grant(scopes=frozenset(["admin"]))
# These are posted, and change no session.
ASKING = re.compile("|".join(["/v1/sessions/[^/]+/query", *POSTED]).encode())
KEY = re.compile(r"[!-~]+")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def scope_needed(method: str, raw_path: bytes) -> Scope:
    if method in ("GET", "HEAD") or (method == "POST" and ASKING.fullmatch(raw_path)):
        return "read"
    return "admin" if raw_path.startswith(b"/v1/subscriptions") else "write"


def keys_of(settings: ServerSettings) -> list[ApiKey]:
    """Lists the API keys, with those from the environment filled in."""
    keys = [] if settings.api_key is None else [ApiKey(key=settings.api_key, **dict(ADMIN))]
    for entry in settings.config.keys if settings.config else ():
        if entry.env is not None and entry.env not in os.environ:
            raise InvalidInput(f"--config takes a key from the variable {entry.env}, which is not set")
        keys.append(entry if entry.env is None else entry.model_copy(update={"key": os.environ[entry.env]}))
    if not all(entry.key is None or KEY.fullmatch(entry.key) for entry in keys):
        raise InvalidInput("an API key must be printable ASCII with no spaces: try `openssl rand -hex 24`")
    return keys


class AccessControl:
    def __init__(self, settings: ServerSettings) -> None:
        keys = keys_of(settings)
        # Looked up by digest, so the time that takes says nothing of a key.
        self._grants = {entry.sha256 or _digest((entry.key or "").encode()): entry for entry in keys}
        if len(self._grants) < len(keys):
            raise InvalidInput("the same API key is given twice: each tenant and set of scopes needs its own")
        self._on_loopback = is_loopback(settings.host)
        if not (keys or self._on_loopback or settings.allow_unauthenticated):
            raise InvalidInput(
                f"anyone who can reach {settings.host or 'this machine'} could read and change everything: "
                "set HEADSTART_API_KEY, or pass --allow-unauthenticated"
            )
        self._hosts = _names([*settings.allow_host, settings.advertise or ""])
        self.check_site = lru_cache(256)(self._check_site)

    def admit(self, authorization: bytes | None, scope: Scope) -> Grant:
        if not self._grants:
            return ADMIN
        if not (grant := self._grants.get(_digest(bearer(authorization)))):
            problem = "is not one that this server knows" if authorization else "is missing"
            raise Unauthorized(f"the API key {problem}: send `Authorization: Bearer KEY`, or set HEADSTART_API_KEY")
        if not grant.allows(scope):
            raise Forbidden(f"this needs an API key with the scope {scope}")
        return grant

    def _check_site(self, host: bytes | None, origin: bytes | None) -> None:
        """Refuses other sites. Any page can make a browser call loopback, also under a name that it points there."""
        own = (host or b"").decode("latin-1").lower()
        if host is not None and self._on_loopback and not (is_loopback(_name(own)) or _name(own) in self._hosts):
            raise Forbidden("this server is on loopback, and the Host header names another: see --allow-host")
        page = (origin or b"").decode("latin-1").lower()
        if origin is not None and page not in (f"http://{own}", f"https://{own}") and _name(page) not in self._hosts:
            raise Forbidden("requests from other sites' pages are refused: see --allow-host")


def bearer(authorization: bytes | None) -> bytes:
    scheme, _, key = (authorization or b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest() if key else ""


def _names(urls: Iterable[str]) -> set[str]:
    return set(map(_name, urls)) - {""}


def _name(url: str) -> str:
    try:
        return urlsplit(url if "://" in url else f"//{url}").hostname or ""
    except ValueError:
        return ""
