"""Measures how often a feed is taken to be like a lesson's examples. Only then can any answer be certified."""

import random
from collections.abc import Mapping, Sequence

from headstart.bench import Tables
from headstart.schemas.lessons import Likeness
from headstart.sessions.answers import likeness
from headstart.sessions.answers.likeness import Told


def admitted(seen: Likeness, feed: Sequence[Told]) -> float:
    """Gives the share of a session's stories that pass both tests, of those that come once it has enough to tell."""
    ends = range(likeness.FEWEST, len(feed) + 1)
    windows = (feed[max(0, end - likeness.WINDOW) : end] for end in ends)
    return sum(
        bool(likeness.is_alike(seen, each)) and likeness.is_familiar(seen, each[-1][0]) for each in windows
    ) / len(ends)


def across(feeds: Mapping[str, Sequence[Told]], examples: int, stories: int) -> Tables:
    """Each source's first rows are the examples, and its later ones the feed."""
    mixed = {name: random.Random(0).sample(list(rows), len(rows)) for name, rows in feeds.items()}
    table = []
    for name, rows in mixed.items():
        seen = likeness.likeness_of(rows[:examples], with_symbols=False)
        shares = {other: f"{admitted(seen, each[examples:][:stories]):.1%}" for other, each in mixed.items()}
        table.append({"examples from": name} | shares)
    return {"Stories of each feed that could be certified": table}


def later(feed: Sequence[Told], first: int, examples: int) -> Tables:
    """Takes a feed in the order of time. The examples are of its first stories, and each symbol is a session."""
    seen = likeness.likeness_of(random.Random(0).sample(list(feed[:first]), min(first, examples)), with_symbols=True)
    rows = []
    for symbol in sorted({symbol for _, symbol in feed}, key=str):
        if len(own := [each for each in feed[first:] if each[1] == symbol]) >= likeness.FEWEST:
            rows.append({"symbol": symbol, "stories": len(own), "could be certified": f"{admitted(seen, own):.1%}"})
    return {"Later stories of the same feed": rows}
