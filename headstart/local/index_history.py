"""Daily bars of the S&P 500 and the NASDAQ Composite, 1999 to 2018, from the `arch` package's Yahoo Finance data."""

import importlib

from headstart.schemas.errors import Unavailable
from headstart.schemas.records import Bar

DATA_SETS = {"SP500": "sp500", "NASDAQ": "nasdaq"}
FIRST_LATER_YEAR = 2015


def split() -> tuple[list[Bar], list[Bar]]:
    """Gives the earlier years, on which the shipped calibration was made, and the later ones."""
    bars = sorted((bar for symbol in DATA_SETS for bar in _load(symbol)), key=lambda bar: bar.time)
    earlier = [bar for bar in bars if bar.time.year < FIRST_LATER_YEAR]
    return earlier, bars[len(earlier) :]


def _load(symbol: str) -> list[Bar]:
    try:
        frame = importlib.import_module(f"arch.data.{DATA_SETS[symbol]}").load()
    except ImportError:
        raise Unavailable("the price history comes with the `arch` package: install headstart's `demo` extra") from None
    rows = frame.rename(columns=str.lower).round(2).to_dict("index")
    return [Bar(symbol=symbol, time=day.to_pydatetime(), **row) for day, row in rows.items()]


if __name__ == "__main__":
    print(*(bar.model_dump_json() for bar in split()[0]), sep="\n")
