"""Tells a trade that is sent again from a new one, so that none counts twice in a bar's volume."""

from datetime import timedelta

from headstart.schemas.records import Trade
from headstart.schemas.sessions import OpenBar, Trading
from headstart.sessions.state.checkpoint import TradeKeys

KEYS_KEPT = 2048
# Two trades with no id can be alike. So long after its bar's end, the second is more likely the first sent again.
TWINS_WITHIN = timedelta(seconds=10)


class Repeats:
    """A trade's key is its time with its id, or else with its price and size. A session keeps the newest keys."""

    def __init__(self, held: TradeKeys, trading: Trading) -> None:
        self._held = held
        self._trading = trading
        self._earlier = set(held.keys)
        self._new: dict[str, None] = {}

    def has_id(self, trade: Trade) -> bool:
        if trade.id is None:
            return False
        key = _key(trade)
        return key in self._earlier or key in self._new or self._has_id_without_time(trade)

    def verdict(self, trade: Trade, closed: OpenBar) -> str | None:
        """Gives the outcome of a trade that must not be added to a closed bar, since it is or may be in it."""
        if trade.size is None or not closed.first_at <= trade.time <= closed.last_at:
            return None
        since, until = self._trading.forgotten or (0, -1)
        if since <= trade.time.timestamp() <= until:
            return "late"
        long_closed = self._trading.watermark and self._trading.watermark > closed.end + TWINS_WITHIN
        return "duplicates" if long_closed and _key(trade) in self._earlier else None

    def add(self, trade: Trade) -> None:
        if trade.id is not None or trade.size is not None:
            self._new[_key(trade)] = None

    def finished(self) -> tuple[TradeKeys, tuple[float, float] | None]:
        """Gives the keys to keep, and the span of time of all that have been forgotten."""
        if not self._new:
            return self._held, self._trading.forgotten
        keys = (*self._held.keys, *self._new)
        dropped = keys[:-KEYS_KEPT]
        times = [*(self._trading.forgotten or ()), *(each for each in map(time_of, dropped) if each is not None)]
        kept = TradeKeys(keys[-KEYS_KEPT:], self._held.first + len(dropped))
        return kept, (min(times), max(times)) if times else None

    def _has_id_without_time(self, trade: Trade) -> bool:
        """Format 2 kept ids alone. They can only be of trades up to the last in a bar that is still open."""
        bars = self._trading.open_bars
        return f" {trade.id}" in self._earlier and any(bar.time <= trade.time <= bar.last_at for bar in bars)


def time_of(key: str) -> float | None:
    seconds = key.partition(" ")[0]
    return float(seconds) if seconds else None


def _key(trade: Trade) -> str:
    seconds = trade.time.timestamp()
    return f"{seconds!r} {trade.price!r} x {trade.size!r}" if trade.id is None else f"{seconds!r} {trade.id}"
