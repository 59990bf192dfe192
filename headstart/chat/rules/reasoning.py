"""The reasoning that a thinking model writes before its reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_LAST_TAG = re.compile(rf"(?:{TAG})\w*\s*\Z")
_END_TAG = re.compile(r"\s*(?:</[^<>\s]+>|<\w+\|>|\[/[A-Z_]+\])\s*")


@dataclass(frozen=True)
class Markers:
    """What stands before and after reasoning, with the white space that the template writes."""

    start: str = "<think>\n"
    end: str = "\n</think>\n\n"

    @classmethod
    def around(cls, before: str, after: str) -> Self | None:
        start, end = _LAST_TAG.search(before), _END_TAG.match(after)
        return cls(start[0], end[0]) if start and end else None

    @property
    def start_tag(self) -> str:
        return self.start.strip()

    @property
    def end_tag(self) -> str:
        return self.end.strip()

    def is_open(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.start_tag)

    def closed(self, prompt: str) -> str:
        return prompt + self.end if self.is_open(prompt) else prompt


class Reasoning:
    """Takes the reasoning off the front of a reply, as the text comes."""

    def __init__(self, markers: Markers | None, is_open: bool) -> None:
        self._markers = markers
        self._held = ""
        self._after = False
        self.is_open = is_open
        self.text = ""

    def add(self, piece: str) -> str:
        """Gives the text that belongs to the reply."""
        if self._markers is None:
            return piece
        self._held += piece
        start, end = self._markers.start_tag, self._markers.end_tag
        if not (self.is_open or self._after):
            if start.startswith(self._held.lstrip()) and start != self._held.lstrip():
                return ""
            if not self._held.lstrip().startswith(start):
                return self._pass_on()
            self._held = self._held.lstrip().removeprefix(start)
            self.is_open = True
        if self.is_open:
            thought, found, rest = self._held.partition(end)
            safe = thought.rstrip() if found else thought[: clear_of([end], thought)].rstrip()
            self.text += safe if self.text else safe.lstrip()
            self._held = rest if found else thought[len(safe) :]
            self.is_open, self._after = not found, bool(found)
        if self._after and self._held.strip():
            self._held = self._held.lstrip()
            return self._pass_on()
        return ""

    def finish(self) -> str:
        """Gives what was held back of the reply."""
        if self.is_open:
            self.text += self._held.rstrip() if self.text else self._held.strip()
        return "" if self.is_open or self._after else self._pass_on()

    def _pass_on(self) -> str:
        held = self._held
        self._held = ""
        self._markers = None
        return held


def clear_of(strings: Sequence[str], text: str) -> int:
    """The length of the text without any end that could be the start of one of the strings."""
    earliest = max(0, len(text) - max(map(len, strings), default=0))
    return next((at for at in range(earliest, len(text)) if any(s.startswith(text[at:]) for s in strings)), len(text))
