"""Reads requests' bodies, within limits on their size, their time, their number and their memory together."""

import asyncio
import re

from starlette.types import Receive

from headstart.query_gateway.http.fair_limit import FairLimit
from headstart.schemas.chat import POSTED
from headstart.schemas.errors import BodyTooLarge, BodyTooSlow, Overloaded

MIB = 2**20
MAX_BODY = MIB
MAX_CHAT_BODY = 4 * MIB
MAX_RECORDS_BODY = 16 * MIB
MAX_HELD = 128 * MIB
MAX_ARRIVING = 4096
# A query is small enough to get through whatever else is being sent.
SMALL_BODY = 16 * 2**10
READ_SECONDS = 30
_RECORDS_PATH = re.compile(rb"/v1/sessions/[^/]+/records|/v1/questions/[^/]+/certify")
_CHAT_PATHS = frozenset(map(str.encode, POSTED))


def limit_for(raw_path: bytes) -> int:
    if _RECORDS_PATH.fullmatch(raw_path):
        return MAX_RECORDS_BODY
    return MAX_CHAT_BODY if raw_path in _CHAT_PATHS else MAX_BODY


class Bodies:
    def __init__(self) -> None:
        self._bytes = FairLimit(MAX_HELD)
        self._arriving = FairLimit(MAX_ARRIVING)

    async def read(self, receive: Receive, tenant: str, declared: int, limit: int | None) -> bytes | None:
        """Gives the body, to `release` afterwards, or None if the client hung up. Only internal calls have no limit."""
        _check_size(declared, limit)
        if not self._arriving.allows(tenant):
            raise Overloaded("too many of this tenant's requests are still arriving: send fewer at a time")
        body = bytearray()
        self._arriving.take(tenant)
        try:
            async with asyncio.timeout(READ_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    part = message.get("body", b"")
                    _check_size(size := len(body) + len(part), limit)
                    if limit and size > SMALL_BODY and not self._bytes.allows(tenant, len(part)):
                        raise Overloaded("too many large requests are under way: send fewer at a time")
                    body += part
                    self._bytes.take(tenant, len(part))
                    if not message.get("more_body"):
                        whole = bytes(body)
                        body.clear()
                        return whole
            return None
        except TimeoutError:
            raise BodyTooSlow(f"the request's body did not arrive within {READ_SECONDS} s") from None
        finally:
            self._arriving.give_back(tenant)
            self._bytes.give_back(tenant, len(body))

    def release(self, tenant: str, body: bytes) -> None:
        self._bytes.give_back(tenant, len(body))


def _check_size(size: int, limit: int | None) -> None:
    if limit and size > limit:
        raise BodyTooLarge(f"this request's body can be at most {limit // MIB} MiB: send less at a time")
