"""JSON merge patches (RFC 7386), and the differences between two JSON values."""

from collections.abc import Iterator
from typing import Any


def patched(value: Any, patch: Any) -> Any:
    """Objects are merged, null removes a field, and anything else replaces what was there."""
    if not isinstance(patch, dict):
        return patch
    held = value if isinstance(value, dict) else {}
    merged = held | {name: patched(held.get(name), each) for name, each in patch.items()}
    return {name: each for name, each in merged.items() if each is not None}


def replacing(value: Any, wanted: Any) -> Any:
    """Gives the patch that turns a value into the wanted one."""
    if not isinstance(value, dict) or not isinstance(wanted, dict):
        return wanted
    return dict.fromkeys(value) | {name: replacing(value.get(name), each) for name, each in wanted.items()}


def differences(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Yields the path of each field that differs, with both values."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from differences(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield ".".join(path), before, after
