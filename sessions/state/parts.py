"""A checkpoint as it is stored: named parts, of which a change writes only those that differ.

| Part | Holds |
| --- | --- |
| `checkpoint` | the format, the version, counts, offsets and open bars |
| `settings`, `standing` | the profile and the standing queries; their names, for screens |
| `bars`, `b:N` | the numbers of the first row, of the window's first, and past the last; chunks of rows |
| `edges`, `e:N` | the same, for the first and last trades of the bars |
| `daily`, `d:N`, `loaded`, `l:N` | the same, for the daily bars that were built and those that were loaded |
| `volumes:DATE`, `dropped` | a day's volume by the minute; the newest bar that was dropped, with the day's columns |
| `screened`, `today` | for screens: what else they show and select by; the day's columns of the newest two bars |
| `keys`, `k:N` | the keys of the newest trades |
| `story:N`, `headlines` | a story with its judgements; the newest few, for readers of the window |
| `fired:KEY`, `marks` | the alerts that fired at one moment; what else alerts remember |
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import orjson
from pydantic import Field, TypeAdapter

from headstart.schemas.base import Schema, restored
from headstart.schemas.errors import UnreadableState
from headstart.schemas.profile import Profile
from headstart.schemas.progress import Progress
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Own, SessionDefaults, Trading
from headstart.sessions.expressions import news, series
from headstart.sessions.state import days, format_2, moments, window
from headstart.sessions.state.bars import CHUNK_ROWS, Bars, Rows, chunk_numbers
from headstart.sessions.state.checkpoint import Checkpoint, PastSplit, TradeKeys
from headstart.sessions.state.earlier_days import VOLUMES, Days, Past
from headstart.sessions.state.fired import Fired, Mark, Moment
from headstart.sessions.state.stories import Story

T = TypeVar("T")
R = TypeVar("R", bound=Rows)

HEAD = "checkpoint"
WINDOW_PARTS = "settings", "bars", "headlines"
"""What `read_window` needs beside the head and the window's chunks."""
SCREENED_PARTS = "bars", "standing", "screened", "today"
"""What a screen reads beside the chunks of the bars."""
TODAY_BARS = 2
Parts = Mapping[str, str]
Changes = dict[str, str | None]
"""None removes a part."""


class _Head(Schema):
    format: Literal[3] = 3
    id: str
    version: int
    exists: bool
    records: int = 0
    settled: int = 0
    stated_interval: float | None = None
    stamp_lag: float | None = None
    warnings: tuple[str, ...] = ()
    due: datetime | None = None
    trading: Trading | None = None
    splits: tuple[PastSplit, ...] = ()
    behind: dict[str, float] = Field(default_factory=dict)
    story_count: int = 0
    next_story: int = 0
    forgotten: float | None = None
    waiting: tuple[float, int] | None = None
    offsets: dict[str, int]
    logs: dict[str, str]
    progress: dict[str, Progress]
    home: str | None = None
    strays: int = 0


class _Settings(Schema):
    profile: Profile
    standing: dict[str, StandingQuery]
    templates: dict[str, SessionDefaults]
    own: Own


class Screened(NamedTuple):
    interval: float
    has_fresh_story: bool
    warnings: tuple[str, ...]
    subscriptions: tuple[str, ...]
    stamp_lag: float | None = None

    @classmethod
    def of(cls, state: Checkpoint) -> "Screened":
        fresh = news.has_fresh_story(state)
        return cls(moments.interval_of(state), fresh, state.warnings, tuple(state.templates), state.stamp_lag)


_HEAD_FIELDS = [name for name in _Head.model_fields if name != "format"]
_head_of, _settings_of = attrgetter(*_HEAD_FIELDS), attrgetter(*_Settings.model_fields)
_STORY, _MOMENT, _KEYS = TypeAdapter(Story), TypeAdapter(Moment), TypeAdapter(list[str])
_HEADLINES = TypeAdapter(list[Headline])
_MARKS = TypeAdapter(tuple[dict[str, Mark], tuple[float, float]])


def whole(state: Checkpoint) -> Changes:
    return (
        changes(Checkpoint(""), state)
        | _settings(state)
        | {"bars": _range_of(state), "screened": _json(Screened.of(state))}
    )


def changes(before: Checkpoint, after: Checkpoint) -> Changes:
    found: Changes = {}
    if before is after:
        return found
    if _head_of(before) != (head := _head_of(after)):
        fields = dict(zip(_HEAD_FIELDS, head, strict=True))
        found[HEAD] = orjson.dumps({"format": 3} | fields, default=_plain, option=orjson.OPT_UTC_Z).decode()
    if other_settings := _settings_of(before) != _settings_of(after):
        found |= _settings(after)
    if before.bars is not after.bars or other_settings:
        found["bars"] = _range_of(after)
        found |= {f"b:{number}": text for number, text in after.bars.chunks(before.bars).items()}
    found |= _table("edges", before.edges, after.edges) | _days(before.days, after.days)
    if (
        before.bars is not after.bars
        or before.stories is not after.stories
        or other_settings
        or before.days is not after.days
    ):
        if (screened := Screened.of(after)) != Screened.of(before):
            found["screened"] = _json(screened)
        if (today := days.today(after, TODAY_BARS)) is not None or days.is_daily(before) or before.profile.calendar:
            found["today"] = None if today is None else _packed(today)
    if before.trade_keys != after.trade_keys:
        found |= _keys(before.trade_keys, after.trade_keys)
    if before.stories is not after.stories:
        found |= _entries(
            "story", _STORY.dump_json, *({each.number: each for each in one.stories} for one in (before, after))
        )
    if (before.stories is not after.stories or other_settings) and _shown(before) != (shown := _shown(after)):
        found["headlines"] = _HEADLINES.dump_json(shown, exclude_none=True).decode()
    if before.fired.moments is not after.fired.moments:
        found |= _entries("fired", _MOMENT.dump_json, before.fired.moments, after.fired.moments)
    if before.fired[1:] != after.fired[1:]:
        found["marks"] = _json(after.fired[1:])
    return found


def is_current(parts: Parts) -> bool:
    return not format_2.wrote(parts.get(HEAD, ""))


def read_window(parts: Parts, what: str) -> Checkpoint:
    """Reads a session with no more of its timeline than the model sees. Raises `UnreadableState`."""
    if not is_current(parts):
        return format_2.read(parts, what)
    head = restored(_Head, parts.get(HEAD, ""), what)
    settings = restored(_Settings, parts.get("settings", ""), what)
    try:
        _, shown, end = map(int, parts["bars"].split())
        bars = Bars.of_chunks(_numbered(parts, "b"), shown, end)
        headlines = _HEADLINES.validate_json(parts.get("headlines", "[]"))
    except (ValueError, KeyError):
        raise UnreadableState(f"{what} is damaged: the records in its window cannot be read") from None
    stories = tuple(Story.of(headline, number) for number, headline in enumerate(headlines))
    return Checkpoint(
        **dict(zip(_HEAD_FIELDS, _head_of(head), strict=True)), **dict(settings), bars=bars, stories=stories
    )


def read(parts: Parts, what: str) -> tuple[Checkpoint, list[str]]:
    """Reads a whole session, and names the parts that are damaged and left out. Older bars go with a chunk."""
    state, damaged = read_window(parts, what), list[str]()
    if not is_current(parts):
        return state, damaged

    def each(prefix: str, parse: Callable[[str], T]) -> dict[str, T]:
        found = {}
        for name in [name for name in parts if name.partition(":")[0] == prefix]:
            try:
                found[name.partition(":")[2]] = parse(parts[name])
            except ValueError:
                damaged.append(name)
        return found

    stories = tuple(sorted(each("story", _STORY.validate_json).values(), key=attrgetter("place")))
    keys = [
        key
        for _, chunk in sorted((int(name), chunk) for name, chunk in each("k", _KEYS.validate_json).items())
        for key in chunk
    ]
    volumes = {float(date): day for date, day in each("volumes", partial(_unpacked, VOLUMES)).items()}
    past = Past(_rows(Rows, parts, "daily", damaged), _rows(Rows, parts, "loaded", damaged), volumes)
    dropped = each("dropped", lambda text: _unpacked("<f8", text).reshape(series.WIDE)).get("")
    return state.changed(
        days=Days(past, dropped),
        bars=_rows(Bars, parts, "bars", damaged),
        edges=_rows(Rows, parts, "edges", damaged),
        trade_keys=_newest_keys(keys, parts.get("keys", "")),
        stories=stories,
        fired=Fired(each("fired", _MOMENT.validate_json), *each("marks", _MARKS.validate_json).get("", ())),
    ), damaged


def for_screen(parts: Parts, span: float) -> Parts:
    """Leaves out what no expression reads, and the stories from over a `span` of time before the newest."""
    times = {name: _time_of_story(text) for name, text in parts.items() if name.startswith("story:")}
    since = max(times.values(), default=0) - span
    read = (name for name in parts if not name.startswith(("fired:", "e:", "edges", "k:")))
    return {name: parts[name] for name in read if times.get(name, since) >= since}


def with_today(state: Checkpoint, parts: Parts) -> Checkpoint:
    """Gives the newest bars their day's columns as they are stored, which spares working out those of all."""
    table = np.full((len(state.bars) + TODAY_BARS, series.WIDE), np.nan)
    table[TODAY_BARS:, : series.COLUMNS] = state.bars.rows
    with suppress(KeyError, ValueError):
        table[-TODAY_BARS:, series.COLUMNS :] = _unpacked("<f8", parts["today"]).reshape(-1, TODAY_BARS).T
        return state.changed(days=state.days._replace(table=table[TODAY_BARS:]))
    return state


def _time_of_story(text: str) -> float:
    try:
        return float(text[1 : text.index(",")])
    except ValueError:
        return -inf


def _settings(state: Checkpoint) -> Changes:
    settings = _Settings.model_construct(**dict(zip(_Settings.model_fields, _settings_of(state), strict=True)))
    return {"settings": settings.model_dump_json(exclude_none=True), "standing": "\n".join(state.standing)}


def _range_of(state: Checkpoint) -> str:
    bars = state.bars
    return f"{bars.first} {max(bars.first, bars.end - window.longest(state.profile))} {bars.end}"


def _shown(state: Checkpoint) -> list[Headline]:
    return [story.headline for story in state.stories[-max(1, state.profile.headlines.count) :]]


def _plain(value: object) -> object:
    return tuple(value) if isinstance(value, tuple) else vars(value)


def _json(value: object) -> str:
    return orjson.dumps(value, default=tuple).decode()


def _packed(values: np.ndarray) -> str:
    return b64encode(values.tobytes()).decode()


def _unpacked(kind: Any, text: str) -> np.ndarray:
    return np.frombuffer(b64decode(text, validate=True), kind)


def _table(name: str, before: Rows, after: Rows) -> Changes:
    if before is after or not (len(before) or len(after)):
        return {}
    chunks = {f"{name[0]}:{number}": text for number, text in after.chunks(before).items()}
    return chunks | {name: f"{after.first} {after.first} {after.end}"}


def _days(before: Days, after: Days) -> Changes:
    found: Changes = {}
    if (old := before.past) is not (new := after.past):
        found = _table("daily", old.built, new.built) | _table("loaded", old.loaded, new.loaded)
        found |= _entries("volumes", lambda day: b64encode(day.tobytes()), old.volumes, new.volumes)
    if before.dropped is not after.dropped:
        found["dropped"] = None if after.dropped is None else _packed(after.dropped)
    return found


def _entries(prefix: str, dump: Callable[[T], bytes], before: Mapping[Any, T], after: Mapping[Any, T]) -> Changes:
    new = {key: dump(entry).decode() for key, entry in after.items() if before.get(key) is not entry}
    return {f"{prefix}:{key}": text for key, text in (dict.fromkeys(before.keys() - after.keys()) | new).items()}


def _keys(before: TradeKeys, after: TradeKeys) -> Changes:
    """Keys are only added at the end and dropped from the start, unless all get new numbers."""
    known, end = before.first + len(before.keys), after.first + len(after.keys)
    continued = before.first <= after.first < known <= end and after.keys[0] == before.keys[after.first - before.first]
    held = chunk_numbers(after.first, end)
    found: Changes = {f"k:{number}": None for number in chunk_numbers(before.first, known) if number not in held}
    for number in chunk_numbers(known if continued else after.first, end):
        start = number * CHUNK_ROWS - after.first
        found[f"k:{number}"] = orjson.dumps(after.keys[max(0, start) : start + CHUNK_ROWS]).decode()
    return found | {"keys": f"{after.first} {end}"}


def _newest_keys(keys: list[str], stored: str) -> TradeKeys:
    """The first chunk can begin with keys that were dropped."""
    first, _, end = stored.partition(" ")
    if not (first.isdecimal() and end.isdecimal()):
        return TradeKeys()
    kept = tuple(keys[max(0, len(keys) - (int(end) - int(first))) :])
    return TradeKeys(kept, int(end) - len(kept))


def _numbered(parts: Parts, prefix: str) -> dict[int, str]:
    return {int(name[2:]): text for name, text in parts.items() if name.startswith(f"{prefix}:")}


def _rows(kind: type[R], parts: Parts, name: str, damaged: list[str]) -> R:
    """Gives the rows after the newest chunk that is damaged."""
    try:
        first, _, end = map(int, parts.get(name, "0 0 0").split())
        chunks = _numbered(parts, name[0])
    except ValueError:
        damaged.append(name)
        return kind()
    for number in chunk_numbers(first, end):
        try:
            return kind.of_chunks(chunks, max(first, number * CHUNK_ROWS), end)
        except (ValueError, KeyError):
            damaged.append(f"{name[0]}:{number}")
    return kind(first=end)
