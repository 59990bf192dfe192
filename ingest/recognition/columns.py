"""A sample of a table's column, and what its values look like."""

import re
from calendar import month_abbr, month_name
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Assignment = dict[str, int]
"""A column's position for each field. `clock` is the time of day, where that has a column of its own."""
Form = Literal["empty", "date", "epoch", "number", "clock", "side", "flag", "prose", "word"]

_SPREADSHEET_ERRORS = "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"
BLANKS = "", "null", "nan", "na", "n/a", "n.a.", "none", "nat", "-", "--", "\N{EM DASH}", ".", *_SPREADSHEET_ERRORS
LONGEST_TIME = 80
# Fewer rows than this show nothing of how a column moves.
EVIDENCE = 5
_NUMBER = r"(?:\d+|\d{1,3}(?:[,.\s']\d{2,3})*[,.\s']\d{3})(?:[.,]\d*)?(?:[eE][-+]?\d+)?|[.,]\d+"
NUMBER = re.compile(rf"(?:[A-Z]{{3}} |R\$ ?|[^\w.,]{{0,3}})({_NUMBER}) ?(?:[KMB]|[^\w.,]{{1,2}})?")
_YEAR = r"(19|20)\d\d"
_MONTH = "(0[1-9]|1[0-2])"
_MONTH_NAME = f"({'|'.join([*month_abbr[1:], *month_name[1:]])})"
_NO_DAY = (
    rf"{_YEAR}([-/M]{_MONTH}|[- ]?Q[1-4])|({_MONTH}[-/]|Q[1-4][- ]){_YEAR}"
    rf"|(?i:{_MONTH_NAME}[-/ ](\d\d|{_YEAR})|(\d\d?|{_YEAR})[- ]{_MONTH_NAME})"
)
# The first that fits counts. Epochs are from 1980 to 2039, in seconds or any smaller unit.
_FORMS: dict[Form, str | re.Pattern[str]] = {
    "date": rf"{_YEAR}{_MONTH}[0-3]\d(\d{{4}}|\d{{6}}|[^\d.,].*)?|{_NO_DAY}",
    "epoch": r"([3-9]\d|1\d\d|2[01]\d)\d{7}(\d{3}){0,3}(\.\d*)?|\d[.,]\d+E\+(09|1\d)",
    "number": NUMBER,
    "clock": r"(?i)\d\d?:\d\d(:\d\d([.,:]\d+)?)?\s*([ap]\.?m\.?)?\s*\S*",
    "side": r"(?i)buy|sell|bids?|asks?|b|s",
    "flag": r"(?i)true|false",
}
_PATTERNS = {form: re.compile(pattern) for form, pattern in _FORMS.items()}
_DATE = re.compile(
    r"(?<![A-Za-z\d-])(\d+[-/. 年]+\w{1,9}\.?[-/., 月]+\d\d?(\d\d)?(?![\dA-SU-Za-z])"
    r"|[A-Za-z]{3}-\d\d-\d\d|\w{3,9}\.? \d\d?\w*,?( [\d:]+ \S*)? ?\d{4})"
)
_PROSE = re.compile(r"(\w\W*\s+\S*){3}|[^\W\x00-\u2fff]{10}")


@dataclass
class Unsure(Exception):
    """The values do not say which column holds what. `readings` are those that remain."""

    reason: str
    readings: Sequence[Assignment] = ()
    may_be_wide: bool = False


class NoRecord(Unsure):
    """There is no time, or nothing to go with it."""


def form_of(cell: str) -> Form:
    if len(cell) <= LONGEST_TIME:
        if cell.casefold() in BLANKS:
            return "empty"
        for form, pattern in _PATTERNS.items():
            if pattern.fullmatch(cell):
                return form
        if _DATE.search(cell):
            return "date"
    return "prose" if _PROSE.search(cell[: 2 * LONGEST_TIME]) else "word"


def is_time(cell: str) -> bool:
    return form_of(cell) in ("date", "epoch")


def rough_number(cell: str) -> float:
    """Reads a number well enough to compare it with its neighbours. The last mark is taken as the decimal one."""
    if not (found := NUMBER.fullmatch(cell[:LONGEST_TIME])):
        return np.nan
    whole, mark, fraction = re.sub(r"[\s']", "", found[1]).replace(",", ".").rpartition(".")
    number = float(whole.replace(".", "") + mark + fraction)
    return np.nan if number > 1e30 else -number if "-" in cell[: found.start(1)] else number


@dataclass
class Column:
    index: int
    name: str
    cells: Sequence[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.casefold() not in BLANKS]

    @cached_property
    def form(self) -> Form:
        forms = Counter(map(form_of, self.filled))
        form: Form = forms.most_common(1)[0][0] if forms else "empty"
        # A volume can look like a time now and then, and a time never looks like a volume.
        return "number" if form in ("date", "epoch") and forms["number"] > forms[form] / 10 else form

    @property
    def is_numeric(self) -> bool:
        return self.form in ("number", "epoch") or (self.form == "date" and self.filled[0].isdecimal())

    @cached_property
    def numbers(self) -> Floats:
        return np.array([rough_number(cell) for cell in self.cells])

    @cached_property
    def values(self) -> Floats:
        return self.numbers[~np.isnan(self.numbers)]

    @property
    def is_blank(self) -> bool:
        """Vendors fill a column that does not apply with zeros."""
        return not self.filled or (len(self.values) >= EVIDENCE and not self.values.any())

    @cached_property
    def step(self) -> float:
        """The usual change from a row to the next, as a share of the value."""
        sizes = np.abs(self.values)
        changes = np.abs(np.diff(self.values)) / np.maximum(np.maximum(sizes[1:], sizes[:-1]), 1e-300)
        return float(np.quantile(changes, 0.6)) if len(changes) else 0.0

    @property
    def is_steady(self) -> bool:
        """A price moves by little from row to row, and a size by a lot."""
        return self.step < 0.15

    @property
    def is_counter(self) -> bool:
        steps = np.diff(self.values)
        if len(steps) < 2 or not all(map(str.isdecimal, self.filled)) or not ((steps > 0).all() or (steps < 0).all()):
            return False
        return self.step < 1e-4 or bool(self.values.min() <= 1 and (np.abs(steps) == 1).all())

    @property
    def changes_sign(self) -> bool:
        """Returns do so all the time, and prices hardly ever."""
        signs = np.sign(self.values[self.values != 0])
        return len(signs) >= 2 * EVIDENCE and bool((signs[1:] != signs[:-1]).mean() > 0.2)

    @cached_property
    def direction(self) -> int:
        """Gives 1 if its times rise, -1 if they fall and otherwise 0, whichever of day and month comes first."""
        parts = [
            re.findall(r"\d{1,19}", re.sub(r"\.\d+$", "", cell) if self.form == "epoch" else cell)
            for cell in self.filled
        ]
        changes = ([int(b) - int(a) for a, b in zip(*pair, strict=False) if a != b] for pair in pairwise(parts))
        signs = [
            np.sign(float(each[0])) for each in changes if len(each) == 1 or (each and self.filled[0][:4].isdecimal())
        ]
        return int(np.sign(sum(signs))) if abs(sum(signs)) > len(signs) / 2 else 0


def columns_of(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    return [
        Column(index, name, [row[index].strip() if index < len(row) else "" for row in rows])
        for index, name in enumerate(names)
    ]
