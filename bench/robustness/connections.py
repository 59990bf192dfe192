"""Bare HTTP connections, light enough to open by the thousand, and able to stop in the middle of a body."""

import asyncio
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, url: str, key: str, request: str, body: bytes = b"", unsent: int = 0) -> Self:
        """Sends a request such as `GET /v1/events`. It announces `unsent` more bytes than it sends."""
        address = urlsplit(url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        head = f"{request} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {key}\r\n"
        writer.write(f"{head}Content-Length: {len(body) + unsent}\r\n\r\n".encode() + body)
        # A server may refuse a body before it has all come.
        with suppress(ConnectionError):
            await writer.drain()
        return cls(reader, writer)

    async def status(self) -> int:
        """Gives 0 if the server hung up instead."""
        with suppress(ConnectionError, IndexError):
            return int((await self._reader.readline()).split()[1])
        return 0

    async def answers(self, wanted: int) -> int:
        """Reads an event stream until it has had so many answers, or fails. Gives how many it had."""
        count = 0
        with suppress(ConnectionError):
            while count < wanted and (line := await self._reader.readline()) and not line.startswith(b"event: error"):
                count += line.startswith(b"event: answer")
        return count

    def close(self) -> None:
        self._writer.transport.abort()
