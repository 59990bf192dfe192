"""How much of a streamed text can be sent, when its end may be the start of a marker."""

from collections.abc import Sequence


def clear_of(strings: Sequence[str], text: str) -> int:
    """The length of the text without any end that could be the start of one of the strings."""
    earliest = max(0, len(text) - max(map(len, strings), default=0))
    return next((at for at in range(earliest, len(text)) if any(s.startswith(text[at:]) for s in strings)), len(text))
