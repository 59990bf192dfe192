"""Removes records that a session should never have taken."""

from datetime import datetime, timedelta

from headstart.schemas.mutations import Removal
from headstart.schemas.sessions import Checkpoint, OpenBar
from headstart.sessions.expressions import series
from headstart.sessions.state.trades import closed_form, interval_of


def remove(state: Checkpoint, removal: Removal) -> tuple[Checkpoint, int]:
    """Gives the session without those records, and how many bars, open bars and headlines that took away."""
    bars = tuple(bar for bar in state.bars if not _selects(removal, "bars", bar.time, bar.time))
    headlines = tuple(each for each in state.headlines if not _selects(removal, "headlines", each.time, each.time))
    fewer_bars, fewer_headlines = len(state.bars) - len(bars), len(state.headlines) - len(headlines)
    # A window that has room again takes any bar, as a new session's does.
    records = len(bars) if fewer_bars and len(bars) < state.profile.window else state.records - fewer_bars
    changed = {"bars": bars, "records": records, "settled": min(state.settled, records)}
    changed |= {"headlines": headlines, "headline_count": state.headline_count - fewer_headlines}
    after, fewer_open = _remove_trades(state.model_copy(update=changed), removal, lost_bars=bool(fewer_bars))
    after, fewer_older = _remove_history(after, removal)
    return after, fewer_bars + fewer_headlines + fewer_open + fewer_older


def _remove_history(state: Checkpoint, removal: Removal) -> tuple[Checkpoint, int]:
    older = series.unpacked(state.history)
    times = map(series.time_of, older[:, series.TIME].tolist())
    kept = older[[not _selects(removal, "bars", time, time) for time in times]]
    return state.model_copy(update={"history": series.packed(kept)}), len(older) - len(kept)


def _remove_trades(state: Checkpoint, removal: Removal, *, lost_bars: bool) -> tuple[Checkpoint, int]:
    """Trades are not kept apart, so their open bar goes. The watermark goes back to where the rest put it."""
    if not (trading := state.trading):
        return state, 0

    def selected(bar: OpenBar) -> bool:
        return _selects(removal, "trades", bar.first_at, bar.last_at) or _selects(removal, "bars", bar.time, bar.time)

    kept = tuple(bar for bar in trading.open_bars if not selected(bar))
    if len(kept) == len(trading.open_bars) and not lost_bars:
        return state, 0
    marks = [bar.last_at - timedelta(seconds=state.profile.lateness_s) for bar in kept]
    if state.bars and trading.watermark:
        interval = interval_of(state.profile)
        marks.append(min(state.bars[-1].time, trading.watermark - interval) + interval)
    changed: dict[str, object] = {"open_bars": kept, "watermark": max(marks, default=None), "backfill": None}
    # Unless a later one is open, the newest back-filled bar was only closed by the trade that has gone.
    if (bar := trading.backfill) and not kept and state.bars and state.bars[-1] == closed_form(bar):
        records = state.records - 1
        reopened = {"bars": state.bars[:-1], "records": records, "settled": min(state.settled, records)}
        state = state.model_copy(update=reopened)
        changed |= {"open_bars": (bar,), "watermark": bar.time}
    elif not kept:
        # No bar is left in which a trade could count twice, so the removed ones can be sent again.
        changed["ids"] = ()
    return state.model_copy(update={"trading": trading.model_copy(update=changed)}), len(trading.open_bars) - len(kept)


def _selects(removal: Removal, kind: str, first: datetime, last: datetime) -> bool:
    since, until = removal.time or removal.since, removal.time or removal.until
    return removal.of in (None, kind) and (not since or since <= last) and (not until or first <= until)
