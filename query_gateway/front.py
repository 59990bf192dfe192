"""What every request meets first. A query whose answer is ready never gets further, and so pays for no framework."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headstart.infra.store.base import Store
from headstart.query_gateway.fast_path import FastPath
from headstart.query_gateway.replies import error_response
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.errors import BodyTooLarge, HeadstartError

MAX_BODY_BYTES = 32 * 2**20
JSON_CONTENT = (b"content-type", b"application/json")


class Front:
    def __init__(self, app: ASGIApp, store: Store, usage: UsageLog | None) -> None:
        """A worker alone keeps no usage log, and has no fast path."""
        self._app, self._fast = app, usage and FastPath(store, usage)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            body = await _read_body(receive)
            if body is None:
                return None
            if self._fast and scope["method"] == "POST" and (reply := await self._fast.reply(scope["raw_path"], body)):
                headers = [JSON_CONTENT, (b"content-length", b"%d" % len(reply))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                return await send({"type": "http.response.body", "body": reply})
        except HeadstartError as error:
            return await error_response(error)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        # Routing on the raw path keeps the slash in `BTC%2FUSD` from splitting it. Routes decode their ids.
        scope["path"] = scope["raw_path"].decode("latin-1")
        # Every body is JSON, whatever a bare `curl -d` calls it. A web page has to say so, or any site could post here.
        given = dict(scope["headers"])
        if b"origin" not in given:
            scope["headers"] = list((given | dict([JSON_CONTENT])).items())
        return await self._app(scope, receive_again, send)


async def _read_body(receive: Receive) -> bytes | None:
    """None if the client hung up. No body counts as `{}`."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise BodyTooLarge(f"a request's body can be at most {MAX_BODY_BYTES >> 20} MiB: send smaller batches")
        if not message.get("more_body"):
            return bytes(body) or b"{}"
    return None
