"""What every request meets first. A query whose answer is ready never gets further, and so pays for no framework."""

import asyncio
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headstart.infra import metrics
from headstart.query_gateway.fast_path import FastPath
from headstart.query_gateway.http.access import AccessControl, bearer, scope_needed
from headstart.query_gateway.http.bodies import Bodies, limit_for
from headstart.query_gateway.http.errors import error_response
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.errors import HeadstartError, Overloaded, Unauthorized, Unavailable

JSON_CONTENT = (b"content-type", b"application/json")
# The dashboard's own files hold no data. The page asks for a key.
NEEDS_NO_KEY = re.compile(rb"/healthz|/readyz|/|/dashboard/[\w.]+")
MAX_IN_FLIGHT = 4096


@dataclass(frozen=True)
class TenantApp:
    """All that one tenant can reach. A worker alone has no fast path."""

    app: ASGIApp
    fast: FastPath | None = None


class Middleware:
    def __init__(self, access: AccessControl, sites: Mapping[str, TenantApp], internal: TenantApp, token: str) -> None:
        self._access, self._sites, self._internal, self._token = access, sites, internal, token.encode()
        self._bodies, self._in_flight = Bodies(), 0
        metrics.REQUESTS.set_function(lambda: self._in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path, body = dict(scope["headers"]), scope["raw_path"], None
        try:
            site = self._admit(scope["method"], path, headers)
            limit = None if site is self._internal else limit_for(path)
            if (body := await self._bodies.read(receive, int(headers.get(b"content-length", 0)), limit)) is None:
                return None
            if site.fast and scope["method"] == "POST" and (reply := await site.fast.reply(path, body or b"{}")):
                length = (b"content-length", b"%d" % len(reply))
                await send({"type": "http.response.start", "status": 200, "headers": [JSON_CONTENT, length]})
                return await send({"type": "http.response.body", "body": reply})
            if self._in_flight >= MAX_IN_FLIGHT and not NEEDS_NO_KEY.fullmatch(path):
                raise Overloaded(f"this server has {MAX_IN_FLIGHT} requests under way: add a gateway")
        except HeadstartError as error:
            return await error_response(error, path)(scope, receive, send)
        else:
            # Routing on the raw path keeps the slash in `BTC%2FUSD` from splitting it. Routes decode their ids.
            scope["path"] = path.decode("latin-1")
            # Every body is JSON, whatever a bare `curl -d` calls it, and no body counts as `{}`.
            scope["headers"] = list((headers | dict([JSON_CONTENT])).items())
            return await self._route(site, scope, body or b"{}", receive, send)
        finally:
            self._bodies.release(body or b"")

    def _admit(self, method: str, path: bytes, headers: Mapping[bytes, bytes]) -> TenantApp:
        self._access.check_site(headers.get(b"host"), headers.get(b"origin"))
        authorization = headers.get(b"authorization")
        if path.startswith(b"/internal/"):
            if not (self._token and hmac.compare_digest(bearer(authorization), self._token)):
                raise Unauthorized("only gateways and workers that share this one's store may call it")
            return self._internal
        if NEEDS_NO_KEY.fullmatch(path):
            return self._sites[DEFAULT_TENANT]
        return self._sites[self._access.admit(authorization, scope_needed(method, path)).tenant]

    async def _route(self, site: TenantApp, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        replied = False

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_noting(message: Message) -> None:
            nonlocal replied
            replied = True
            await send(message)

        self._in_flight += 1
        try:
            await site.app(scope, receive_again, send_noting)
        except asyncio.CancelledError:
            # The time to drain has run out.
            if not replied:
                stopping = Unavailable("this server is stopping: send the request again")
                await error_response(stopping, scope["raw_path"])(scope, receive, send)
        finally:
            self._in_flight -= 1
