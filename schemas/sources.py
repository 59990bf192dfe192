"""Live sources of prices and news, as `headstart connect` and the config file name them."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from headstart.schemas.base import Count, Name, Number, Schema, check_name
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import DAY_SECONDS, Profile
from headstart.schemas.records import seconds_in

MAX_SOURCES, MAX_SYMBOLS, MAX_URLS, MAX_NAMES = 64, 1000, 1000, 32
MAX_HISTORY = 50_000
POLITE_SECONDS = 30
_ONLY_FOR = {
    "ccxt": {"interval", "history", "address", "trades"},
    "alpaca": {"interval", "history", "address", "feed", "news"},
    "rss": {"urls", "urls_env", "names"},
}


def check_url(url: str) -> str:
    """Errors never repeat the URL, which may hold a secret."""
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", url) or len(url) > 2000:
        raise ValueError("must be an http or https URL of up to 2,000 characters")
    return url


Url = Annotated[str, AfterValidator(check_url)]


class LiveSource(Schema):
    connect: str = Field(description="ccxt:EXCHANGE, alpaca or rss.")
    symbols: tuple[Name, ...] = Field(min_length=1, max_length=MAX_SYMBOLS)
    session_id: Name = Field("{symbol}", description="A template, such as `{symbol}@1h`.")
    poll_s: Number | None = Field(None, ge=1, le=DAY_SECONDS, description="The time between two looks.")
    interval: str = "1m"
    history: Count = Field(1000, ge=1, le=MAX_HISTORY, description="The fewest bars to load at the start.")
    address: Url | None = Field(None, description="Stands in for the hosts that the library has built in.")
    trades: bool = False
    feed: Literal["iex", "sip"] = "iex"
    news: bool = True
    urls: tuple[Url, ...] = Field((), max_length=MAX_URLS, repr=False)
    urls_env: tuple[str, ...] = Field((), max_length=MAX_URLS, description="Variables that each hold a URL.")
    names: dict[Name, Annotated[tuple[Name, ...], Field(max_length=MAX_NAMES)]] = Field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.connect.partition(":")[0]

    @property
    def interval_s(self) -> int:
        return seconds_in(self.interval) or 0

    @property
    def calendar(self) -> str | None:
        """None if it has no prices."""
        return {"ccxt": "24/7", "alpaca": "XNYS"}.get(self.kind)

    @cached_property
    def sessions(self) -> frozenset[str]:
        return frozenset(map(self.session_for, self.symbols))

    def session_for(self, symbol: str) -> str:
        return check_name(self.session_id.replace("{symbol}", symbol))

    def shaped(self, profile: Profile) -> Profile:
        """Gives a profile the interval of these prices, and their calendar unless it has its own."""
        if not self.calendar:
            return profile
        own = {"calendar": profile.calendar or self.calendar, "interval_s": float(self.interval_s)}
        return profile.model_copy(update=own)

    def check_interval(self, what: str, interval_s: float | None) -> None:
        """Bars of two lengths in one session would make nonsense of every indicator."""
        if self.calendar and interval_s not in (None, self.interval_s):
            raise InvalidInput(
                f"{what} has bars of {interval_s:g} s, and not of {self.interval}: give that interval, "
                f"or another session_id, such as {{symbol}}@{self.interval}"
            )

    @model_validator(mode="before")
    @classmethod
    def _names_give_symbols(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(names := given.get("names"), dict)):
            return given
        return {"symbols": list(names)} | given

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if not re.fullmatch(r"ccxt:\w+|alpaca|rss", self.connect):
            raise ValueError("connect: give ccxt:EXCHANGE, such as ccxt:kraken, or alpaca or rss")
        for field in sorted(self.model_fields_set & set().union(*_ONLY_FOR.values()) - _ONLY_FOR[self.kind]):
            raise ValueError(f"{field}: does not go with {self.kind}")
        if not re.fullmatch(r"[1-9][0-9]{0,4}[smhd]", self.interval) or self.interval_s > DAY_SECONDS:
            raise ValueError("interval: give one from 1s to 1d, such as 1m, 15m or 4h")
        if self.kind == "alpaca" and not re.fullmatch(r"[1-5]?[0-9]m|(1?[0-9]|2[0-3])h|1d", self.interval):
            raise ValueError("interval: Alpaca has 1m to 59m, 1h to 23h, and 1d")
        if "{symbol}" not in self.session_id or len(self.sessions) < len(self.symbols):
            raise ValueError("session_id must contain {symbol}, and no symbol can be given twice")
        if self.kind == "rss" and not (self.urls or self.urls_env):
            raise ValueError("urls: give at least one feed's")
        if self.kind == "rss" and (self.poll_s or POLITE_SECONDS) < POLITE_SECONDS:
            raise ValueError(f"poll_s: a feed is read at most every {POLITE_SECONDS} seconds")
        for symbol in sorted(self.names.keys() - set(self.symbols)):
            raise ValueError(f"names: {symbol!r} is not among the symbols")
        return self
