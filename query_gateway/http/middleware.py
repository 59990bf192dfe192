"""What every request meets first. A query whose answer is ready never gets further, and so pays for no framework."""

import asyncio
import hmac
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headstart.cluster.checked_route import PACER
from headstart.cluster.internal_api import TENANT_HEADER
from headstart.infra.process import metrics
from headstart.infra.tasks.pacing import Pacer, Pacers
from headstart.query_gateway.fast_path import FastPath
from headstart.query_gateway.http.access import AccessControl, bearer, scope_needed
from headstart.query_gateway.http.bodies import SMALL_BODY, Bodies, limit_for
from headstart.query_gateway.http.errors import error_response
from headstart.query_gateway.http.fair_limit import FairLimit
from headstart.query_gateway.http.server import CONNECTION
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.errors import HeadstartError, Overloaded, Unauthorized, Unavailable

JSON_CONTENT = (b"content-type", b"application/json")
# The dashboard's own files hold no data. The page asks for a key.
NEEDS_NO_KEY = re.compile(rb"/healthz|/readyz|/|/dashboard/[\w.]+")
MAX_IN_FLIGHT = 4096
# Requests that need no key share the limits as one more tenant, so that they use up no real one's share.
NO_TENANT = ""
# Beside other tenants, a 429 is held back this long. Or clients that try again at once would fill the event loop.
REFUSAL_SECONDS = 0.5
# The key's grant is left in the request's scope, under this name.
GRANT = "headstart.grant"
_TENANT_HEADER = TENANT_HEADER.lower().encode()


@dataclass(frozen=True)
class TenantApp:
    """All that one tenant can reach. A worker alone has no fast path."""

    app: ASGIApp
    fast: FastPath | None = None


class Middleware:
    def __init__(
        self, access: AccessControl, sites: Mapping[str, TenantApp], internal: TenantApp, token: str, pacers: Pacers
    ) -> None:
        self._access = access
        self._sites = sites
        self._internal = internal
        self._token = token.encode()
        self._bodies = Bodies()
        self._in_flight = FairLimit(MAX_IN_FLIGHT)
        self._pacers = pacers
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        metrics.REQUESTS.set_function(lambda: self._in_flight.total)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        path = scope["raw_path"]
        body = None
        tenant = NO_TENANT
        try:
            tenant, site = self._admit(scope, path, headers)
            scope[CONNECTION].count_for(tenant)
            if tenant != NO_TENANT:
                self._pacers.activity.note(tenant)
            limit, declared = None if site is self._internal else limit_for(path), headers.get(b"content-length", 0)
            if (body := await self._bodies.read(receive, tenant, int(declared), limit)) is None:
                return None
            if self._pacers[tenant].contended:
                await self._take_turn(tenant)
            # The fast path parses a body whole, and looks at no parameters.
            plain = scope["method"] == "POST" and len(body) <= SMALL_BODY and not scope["query_string"]
            if plain and site.fast and (reply := await site.fast.reply(path, body or b"{}")):
                length = (b"content-length", b"%d" % len(reply))
                await send({"type": "http.response.start", "status": 200, "headers": [JSON_CONTENT, length]})
                return await send({"type": "http.response.body", "body": reply})
            # Probes must get through whatever else is under way.
            if tenant != NO_TENANT and not self._in_flight.allows(tenant):
                most = self._in_flight.most
                raise Overloaded(f"this server has {most} requests under way, and this tenant its share: add a gateway")
        except HeadstartError as error:
            await _hold_back(error.status, self._pacers[tenant])
            return await error_response(error, path)(scope, receive, send)
        else:
            # Routing on the raw path keeps the slash in `BTC%2FUSD` from splitting it. Routes decode their ids.
            scope["path"] = path.decode("latin-1")
            # Every body is JSON, whatever a bare `curl -d` calls it, and no body counts as `{}`.
            scope["headers"] = list((headers | dict([JSON_CONTENT])).items())
            return await self._route(site, tenant, scope, body or b"{}", receive, send)
        finally:
            self._bodies.release(tenant, body or b"")

    def _admit(self, scope: Scope, path: bytes, headers: Mapping[bytes, bytes]) -> tuple[str, TenantApp]:
        """Gives the tenant whose shares the request counts against, and what it can reach."""
        self._access.check_site(headers.get(b"host"), headers.get(b"origin"))
        authorization = headers.get(b"authorization")
        if path.startswith(b"/internal/"):
            if not (self._token and hmac.compare_digest(bearer(authorization), self._token)):
                raise Unauthorized("only gateways and workers that share this one's store may call it")
            return headers.get(_TENANT_HEADER, b"").decode("latin-1") or DEFAULT_TENANT, self._internal
        if key := headers.get(b"x-api-key"):
            # Anthropic's clients send it there.
            authorization = authorization or b"Bearer " + key
        if NEEDS_NO_KEY.fullmatch(path):
            return NO_TENANT, self._sites[DEFAULT_TENANT]
        grant = scope[GRANT] = self._access.admit(authorization, scope_needed(scope["method"], path))
        return grant.tenant, self._sites[grant.tenant]

    async def _take_turn(self, tenant: str) -> None:
        """Lets one of a tenant's requests begin in each turn of the loop. Unlike the pacer, it delays no lone one."""
        await (turns := self._turns[tenant]).acquire()
        asyncio.get_running_loop().call_soon(turns.release)

    async def _route(
        self, site: TenantApp, tenant: str, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        scope[PACER] = pacer = self._pacers[tenant]
        replied = False

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_noting(message: Message) -> None:
            nonlocal replied
            # The gateway that sent an internal call holds the refusal back itself.
            if not replied and site is not self._internal:
                await _hold_back(message["status"], pacer)
            replied = True
            await send(message)

        self._in_flight.take(tenant)
        try:
            await pacer.wait()
            await site.app(scope, receive_again, send_noting)
        except asyncio.CancelledError:
            # The time to drain has run out.
            if not replied:
                stopping = Unavailable("this server is stopping: send the request again")
                await error_response(stopping, scope["raw_path"])(scope, receive, send)
        finally:
            self._in_flight.give_back(tenant)


async def _hold_back(status: int, pacer: Pacer) -> None:
    if status == Overloaded.status and pacer.contended:
        await asyncio.sleep(REFUSAL_SECONDS)
