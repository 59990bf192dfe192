"""Reads requests' bodies, within limits on their size, their nesting, their time and their memory together."""

import asyncio
import re
from itertools import accumulate

from starlette.types import Receive

from headstart.schemas.errors import BodyTooLarge, BodyTooSlow, InvalidInput, Overloaded

MIB = 2**20
# By the end of the path.
LARGE_BODIES = {b"/records": 16 * MIB, b"/completions": 4 * MIB}
MAX_BODY = MIB
MAX_HELD = 128 * MIB
MAX_NESTING = 64
READ_SECONDS = 30

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def limit_for(raw_path: bytes) -> int:
    return LARGE_BODIES.get(raw_path[raw_path.rfind(b"/") :], MAX_BODY)


class Bodies:
    def __init__(self) -> None:
        self._held = 0

    async def read(self, receive: Receive, declared: int, limit: int | None) -> bytes | None:
        """Gives the body, to `release` afterwards, or None if the client hung up. Only internal calls have no limit."""
        body = bytearray()
        _check_size(declared, limit)
        try:
            async with asyncio.timeout(READ_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += (part := message.get("body", b""))
                    self._held += len(part)
                    _check_size(len(body), limit)
                    # A query is small enough to get through whatever else is being sent.
                    if limit and self._held > MAX_HELD and len(body) > MAX_BODY // 64:
                        raise Overloaded("too many large requests are under way: send fewer at a time")
                    if not message.get("more_body"):
                        if limit:
                            _check_nesting(body)
                        self._held += len(body)
                        return bytes(body)
            return None
        except TimeoutError:
            raise BodyTooSlow(f"the request's body did not arrive within {READ_SECONDS} s") from None
        finally:
            self._held -= len(body)

    def release(self, body: bytes) -> None:
        self._held -= len(body)


def _check_size(size: int, limit: int | None) -> None:
    if limit and size > limit:
        raise BodyTooLarge(f"this request's body can be at most {limit // MIB} MiB: send less at a time")


def _check_nesting(body: bytearray) -> None:
    if body.count(b"[") + body.count(b"{") > MAX_NESTING:
        steps = memoryview(_STRING.sub(b"", body).translate(_STEPS, _NOT_BRACKETS)).cast("b")
        if any(map(MAX_NESTING.__lt__, accumulate(steps))):
            raise InvalidInput(f"body: nested more than {MAX_NESTING} deep")
