"""Bars in Avro, and a schema registry that has only their schema."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import orjson

from headstart.infra.settings import DEFAULT_HOST
from headstart.schemas.records import Bar

SCHEMA = {
    "type": "record",
    "name": "Bar",
    "fields": [
        {"name": "symbol", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        *({"name": name, "type": "double"} for name in ("open", "high", "low", "close", "volume")),
    ],
}
SCHEMA_ID = 1


def encoder() -> Callable[[Bar], bytes]:
    import fastavro  # it needs the extra

    schema = fastavro.parse_schema(SCHEMA)

    def encode(bar: Bar) -> bytes:
        fastavro.schemaless_writer(stream := BytesIO(), schema, dict(bar))
        return b"\0" + SCHEMA_ID.to_bytes(4) + stream.getvalue()

    return encode


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(orjson.dumps({"schema": orjson.dumps(SCHEMA).decode()}))


@contextmanager
def registry() -> Iterator[str]:
    """Yields its URL. A worker asks for a schema once, so a real registry would time no differently."""
    with HTTPServer((DEFAULT_HOST, 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{DEFAULT_HOST}:{server.server_port}"
        finally:
            server.shutdown()
