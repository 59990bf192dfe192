"""The yardstick for the fast path: an ASGI route that does one Redis GET and nothing else.

Run as a module, with a Redis URL and a port.
"""

import sys

import uvicorn
from redis.asyncio import Redis
from starlette.types import Receive, Scope, Send

from headstart.infra.settings import DEFAULT_HOST

KEY = "bare-route"


def serve(redis_url: str, port: int) -> None:
    store = Redis.from_url(redis_url)

    async def route(_scope: Scope, _receive: Receive, send: Send) -> None:
        body = await store.get(KEY) or b""
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    uvicorn.run(
        route,
        host=DEFAULT_HOST,
        port=port,
        interface="asgi3",
        lifespan="off",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
