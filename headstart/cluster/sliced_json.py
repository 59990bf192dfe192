"""Parses a large JSON body a few kilobytes at a time. A thread would not do: the parser holds the interpreter lock."""

import json
import re
from collections.abc import Generator
from itertools import accumulate
from typing import Any

from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.errors import InvalidInput

PIECE_CHARACTERS = 8192
MAX_NESTING = 64
MAX_FIELDS = 10_000

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\n\r]*")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def check_nesting(piece: bytes, levels: int) -> None:
    if piece.count(b"[") + piece.count(b"{") > levels:
        steps = memoryview(_STRING.sub(b"", piece).translate(_STEPS, _NOT_BRACKETS)).cast("b")
        if any(map(levels.__lt__, accumulate(steps))):
            raise _too_deep()


async def parse(body: bytes, pacer: Pacer, max_values: float, levels: int = MAX_NESTING) -> Any:
    """Gives what `json.loads` would."""
    try:
        parser = _Parser(body.decode(json.detect_encoding(body), "surrogatepass"), max_values)
        async for _ in pacer.sliced(parser.document(levels)):
            pass
    except json.JSONDecodeError as error:
        raise InvalidInput(f"body: not valid JSON, at character {error.pos}") from None
    except ValueError:
        raise InvalidInput("body: not valid JSON in UTF-8, or a number in it has too many digits") from None
    return parser.result


class _Parser:
    """Leaves whatever fits into a piece to the standard parser, and steps through larger arrays and objects itself."""

    def __init__(self, text: str, max_values: float) -> None:
        self._text = text
        self._at = 0
        self._max_values = max_values
        self._values = 0
        # Counting values exactly is slow, and this bound on them is not.
        self._counting = sum(map(text.count, ",[{")) >= max_values
        self.result: Any = None

    def document(self, levels: int) -> Generator[None]:
        self.result = yield from self._value(levels)
        if self._next_character():
            raise self._invalid()

    def _value(self, levels: int) -> Generator[None, None, Any]:
        self._count(1)
        opening = self._next_character()
        if opening not in ("[", "{"):
            value, self._at = _DECODER.raw_decode(self._text, self._at)
            return value
        piece = self._text[self._at : self._at + PIECE_CHARACTERS]
        try:
            value, length = _DECODER.raw_decode(piece)
        except (json.JSONDecodeError, RecursionError):
            return (yield from self._container(opening, levels))
        self._check(piece[:length].encode(errors="replace"), levels)
        self._at += length
        return value

    def _container(self, opening: str, levels: int) -> Generator[None, None, Any]:
        if not levels:
            raise _too_deep()
        items: list[Any] = []
        fields: dict[str, Any] = {}
        self._at += 1
        closing = "]" if opening == "[" else "}"
        more = not self._take(closing)
        while more:
            yield
            if opening == "[":
                items.append((yield from self._value(levels - 1)))
            else:
                name = self._name()
                fields[name] = yield from self._value(levels - 1)
            if len(fields) > MAX_FIELDS:
                raise InvalidInput(f"body: an object in it has more than {MAX_FIELDS} fields")
            if not (more := self._take(",")) and not self._take(closing):
                raise self._invalid()
        return items if opening == "[" else fields

    def _name(self) -> str:
        if self._next_character() != '"':
            raise self._invalid()
        name, self._at = _DECODER.raw_decode(self._text, self._at)
        if not self._take(":"):
            raise self._invalid()
        return str(name)

    def _check(self, piece: bytes, levels: int) -> None:
        check_nesting(piece, levels)
        if self._counting:
            bare = _STRING.sub(b"0", piece).translate(None, b" \t\n\r")
            self._count(sum(map(bare.count, (b",", b"[", b"{"))) - bare.count(b"[]") - bare.count(b"{}"))

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > self._max_values:
            raise too_many(self._max_values)

    def _next_character(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        found = self._next_character() == character
        self._at += found
        return found

    def _invalid(self) -> json.JSONDecodeError:
        return json.JSONDecodeError("", "", self._at)


def too_many(max_values: float) -> InvalidInput:
    return InvalidInput(f"body: it holds more than {max_values} values: send less at a time")


def _too_deep() -> InvalidInput:
    return InvalidInput(f"body: nested more than {MAX_NESTING} deep")
