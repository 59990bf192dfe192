"""Reads a session as formats 1 and 2 stored it: one checkpoint, and beside it the marks of its alerts."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from headstart.schemas.base import Schema, restored
from headstart.schemas.errors import UnreadableState
from headstart.schemas.profile import Profile
from headstart.schemas.progress import Progress
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Bar, Headline
from headstart.schemas.sessions import OpenBar, SessionDefaults, Trading
from headstart.sessions.expressions import series
from headstart.sessions.state import jumps, moments, trades
from headstart.sessions.state.bars import Bars, Rows
from headstart.sessions.state.checkpoint import Checkpoint, TradeKeys
from headstart.sessions.state.defaults import own_of
from headstart.sessions.state.fired import NEVER, Fired, Mark
from headstart.sessions.state.stories import Story

_MARKS = TypeAdapter(dict[str, tuple[bool, float | None, int]])
_UNCHANGED = "id version exists profile standing templates records settled offsets logs progress home strays"


class _Trading(Schema):
    open_bars: tuple[OpenBar, ...] = ()
    backfill: OpenBar | None = None
    watermark: datetime | None = None
    ids: tuple[str, ...] = ()
    source: str | None = None


class _Checkpoint(Schema):
    model_config = ConfigDict(val_json_bytes="base64")

    format: Literal[1, 2] = 2
    id: str
    version: int = 0
    exists: bool = False
    profile: Profile = Field(default_factory=Profile)
    bars: tuple[Bar, ...] = ()
    history: bytes = b""
    alert_bars: int = 0
    records: int = 0
    settled: int = 0
    headlines: tuple[Headline, ...] = ()
    headline_count: int = 0
    trading: _Trading | None = None
    standing: dict[str, StandingQuery] = Field(default_factory=dict)
    offsets: dict[str, int] = Field(default_factory=dict)
    logs: dict[str, str] = Field(default_factory=dict)
    progress: dict[str, Progress] = Field(default_factory=dict)
    home: str | None = None
    strays: int = 0
    templates: dict[str, SessionDefaults] = Field(default_factory=dict)


class _Backlog(BaseModel):
    """The headlines that an alert was waiting for, each with the time of the newest bar before it, and their bars."""

    model_config = ConfigDict(val_json_bytes="base64")

    stretches: list[tuple[Headline | None, float | None]] = []
    bars: bytes = b""


def wrote(checkpoint: str) -> bool:
    if not checkpoint.startswith('{"format":3,'):
        with suppress(ValueError, AttributeError):
            return orjson.loads(checkpoint).get("format", 2) in (1, 2)
    return False


def read(parts: Mapping[str, str], what: str) -> Checkpoint:
    old = restored(_Checkpoint, parts["checkpoint"], what)
    try:
        bars = Bars(series.unpacked(old.history)).merged(series.of_bars(old.bars))
    except ValueError:
        raise UnreadableState(f"{what} is damaged: its history ends in the middle of a bar") from None
    state = Checkpoint(**{name: getattr(old, name) for name in _UNCHANGED.split()}, story_count=old.headline_count)
    state = _with_backlog(state.changed(bars=bars, own=own_of(state)), old.headlines, parts.get("mark:headlines", ""))
    if trading := old.trading:
        mendable = [each for each in [trading.backfill] if each and trades.closed_form(each) in old.bars]
        state = state.changed(
            trading=Trading(open_bars=trading.open_bars, watermark=trading.watermark, source=trading.source),
            trade_keys=TradeKeys(tuple(f" {each}" for each in trading.ids)),
            edges=Rows().merged(np.array(list(map(trades.edges_of, mendable)))),
        )
    return state.changed(fired=_fired(state, parts.get("mark:alerts", "")), warnings=jumps.warnings_of(state.bars.rows))


def _with_backlog(state: Checkpoint, held: tuple[Headline, ...], stored: str) -> Checkpoint:
    """Each headline becomes a story of its own, as it was shown before. A damaged backlog counts as absent."""
    waiting: list[Headline] = []
    with suppress(ValueError, KeyError, TypeError):
        backlog = _Backlog.model_validate_json(orjson.dumps(orjson.loads(stored)["backlog"]))
        state = state.changed(bars=Bars(series.unpacked(backlog.bars)).merged(state.bars.rows))
        waiting = [headline for headline, _ in backlog.stretches if headline]
    headlines = sorted([*(each for each in waiting if each not in held), *held], key=lambda each: each.time)
    stories = tuple(Story.of(headline, number) for number, headline in enumerate(headlines))
    first = min((story.place for story in stories if story.headline in waiting), default=None)
    return state.changed(stories=stories, next_story=len(stories), waiting=first)


def _fired(state: Checkpoint, stored: str) -> Fired:
    """Which moments fired was not kept, so none that alerts had looked at can fire again."""
    marks = {}
    with suppress(ValueError):
        for alert_id, (true, last, _) in _MARKS.validate_json(stored).items():
            marks[alert_id] = Mark(true, NEVER if last is None else last)
    looked_at = moments.between(state, moments.START, state.waiting or moments.END)
    bars, stories = looked_at.bars[-1], looked_at.stories[-1]
    newest_bar = float(state.bars.times[bars - 1]) if bars else NEVER
    return Fired({}, marks, (newest_bar, state.stories[stories - 1].seconds if stories else NEVER))
