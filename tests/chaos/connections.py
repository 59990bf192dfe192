"""Bare HTTP connections, light enough to open by the thousand, and able to stop in the middle of a body."""

import asyncio
from contextlib import closing, suppress
from typing import Self
from urllib.parse import urlsplit


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: tuple[bytes, ...]) -> None:
        self._reader, self._writer, self._request = reader, writer, request

    @classmethod
    async def open(cls, url: str, key: str, request: str, body: bytes = b"", unsent: int = 0) -> Self:
        """Sends a request such as `GET /v1/events`. It announces `unsent` more bytes than it sends."""
        address = urlsplit(url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        head = f"{request} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {key}\r\n"
        connection = cls(reader, writer, (f"{head}Content-Length: {len(body) + unsent}\r\n\r\n".encode(), body))
        await connection._send()
        return connection

    async def status(self) -> int:
        """Gives 0 if the server hung up instead."""
        with suppress(ConnectionError, IndexError):
            return int((await self._reader.readline()).split()[1])
        return 0

    async def repeat(self) -> None:
        """Reads what follows the status of a reply that is not a stream, and sends the same request again."""
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            headers = await self._reader.readuntil(b"\r\n\r\n")
            await self._reader.readexactly(int(headers.lower().partition(b"content-length:")[2].split()[0]))
            await self._send()

    async def answers(self, wanted: int) -> int:
        """Reads an event stream until it has had so many answers, or fails. Gives how many it had."""
        count = 0
        with suppress(ConnectionError):
            while count < wanted and (line := await self._reader.readline()) and not line.startswith(b"event: error"):
                count += line.startswith(b"event: answer")
        return count

    def close(self) -> None:
        self._writer.transport.abort()

    async def _send(self) -> None:
        self._writer.writelines(self._request)
        # A server may refuse a body before it has all come.
        with suppress(ConnectionError):
            await self._writer.drain()


async def status_of(url: str, key: str, request: str, body: bytes = b"") -> int:
    """Sends one request on a connection of its own."""
    with closing(await Connection.open(url, key, request, body)) as connection:
        return await connection.status()
