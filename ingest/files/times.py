"""A column of times: epochs, a spreadsheet's day counts, or dates with a time of day and a zone."""

import re
from collections.abc import Iterator
from datetime import date, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.dates import DAY_COUNTS, DAY_ZERO, OTHER_FORM, YEARS, parse_dates
from headstart.ingest.files.raw_columns import Chunk, Codes, Lines, RawColumns, as_strings, mask_of
from headstart.ingest.files.zones import SkippedTime, Times, to_utc, zone_named
from headstart.sessions.state.calendars import calendar

SECOND = 10**6
DAY = 86_400 * SECOND
NUMERIC = r"^-?\d{1,19}(\.\d*)?([eE]\+?\d\d?)?$"
# Dates and times run together, as in 20240301 and 20240301143000, and the same with a gap.
DAY_DIGITS = r"((?:18|19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))"
COMPACT = rf"^{DAY_DIGITS}(?:([01]\d|2[0-3])([0-5]\d)([0-5]\d)?)?$"
FLOAT_DAY = rf"^{DAY_DIGITS}\.0$"
WITH_GAP = rf"^{DAY_DIGITS}[ T_]?(\d\d)(\d\d)(?:(\d\d) ?(\d*))?(\D.*)?$"
PARTS = (
    r"(?i)^(?P<date>.*?)(?:(?: at)?[t\s\p{Zs},_-]+(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)?(?:[.,:](?P<fraction>\d*))?)?"
    r"[\s\p{Zs}]*(?:(?P<half>[ap])\.? ?m\b\.?)?\s*(?P<zone>.*))?$"
)
# The time of day before the date, as CNBC writes it, or before the year, as C's ctime and Twitter do.
REORDERED = {
    r"(?i)^(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]\.?m\.?)?(?-i:\s+[A-Z]{2,4})?),?\s+(.*\d{4}.*)$": r"\2 \1",
    r"^(\D+\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$": r"\1 \3 \2",
}
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
EPOCH_SECONDS = range(315_532_800, 4_102_444_800)  # 1980 to 2100
EARLIEST_SECOND = -5_364_662_400  # 1800
DAYS_TO_1970 = (date(1970, 1, 1) - DAY_ZERO).days


class TimeColumn:
    """Converts a file's times to UTC. Each distinct date and zone is read once."""

    def __init__(self, cells: RawColumns, context: FileContext) -> None:
        self._cells, self._context = cells, context
        self._dates, self._zones = Codes(), Codes()
        if not (zone := zone_named(name := context.hints.timezone or "UTC")):
            raise context.refusal(f"--timezone {name!r} is unknown: give one such as America/New_York or +02:00")
        self._default = zone
        self.offsets: NDArray[np.float64] | None = None
        """After `parse`, the seconds by which each time was written ahead of UTC, unless none was."""

    def parse(self, series: NDArray[np.int32], *, distinct: bool) -> Times:
        count = len(self._cells)
        times = np.zeros(count, np.int64)
        days = np.full(count, -1, np.int32)
        zones = np.full(count, -1, np.int16)
        nanos, start = np.zeros(count, np.int32), 0
        compact = all(mask_of(pc.match_substring_regex(cells, COMPACT)).all() for cells, _ in self._chunks())
        for cells, lines in self._chunks():
            rows = np.arange(start, start := start + len(lines))
            numeric = mask_of(pc.match_substring_regex(cells, NUMERIC)) & (not compact)
            if numeric.any():
                times[rows[numeric]], nanos[rows[numeric]] = self._numbers(cells.filter(numeric), lines[numeric])
            if (text := ~numeric).any():
                times[rows[text]], days[rows[text]], zones[rows[text]] = self._texts(cells.filter(text), lines[text])
        if (numeric := days < 0).any():
            times[numeric], on_a_wall_clock = self._from_numbers(times[numeric], nanos[numeric], numeric)
            if on_a_wall_clock:
                zones[numeric] = self._zones.of(pa.array([""]), np.zeros(1, np.int64))[0]
        del nanos
        if self._dates.first_lines:
            dates = parse_dates({text or "": line for text, line in self._dates.first_lines.items()}, self._context)
            times += np.array([*((each - date(1970, 1, 1)).days * DAY for each in dates), 0])[days]
        for number, (name, line) in enumerate(self._zones.first_lines.items()):
            chosen = zones == number
            zone = self._zone(name or "", line, times[chosen])
            mentioned = not name and not self._context.hints.timezone and self._cells.zone_mentioned
            if mentioned and (times[chosen] % DAY).any():
                cure = f"give --timezone {mentioned} or --timezone UTC"
                raise self._context.refusal(f"time: it has no zone, and the file names {mentioned}: {cure}", line)
            try:
                times[chosen] = utc = to_utc(wall := times[chosen], zone, series[chosen], distinct=distinct)
            except SkippedTime as skipped:
                line = self._cells.line_of(int(np.flatnonzero(chosen)[skipped.row]))
                raise self._context.refusal(f"time: the clocks of {zone} skipped it: check --timezone", line) from None
            if (wall != utc).any():
                self.offsets = np.zeros(count) if self.offsets is None else self.offsets
                self.offsets[chosen] = (wall - utc) / SECOND
        return times

    def _chunks(self) -> Iterator[Chunk]:
        if "clock" not in self._cells.fields:
            yield from self._as_formatted()
            return
        # A spreadsheet drops the zeros before 093000, so only the longest tells HHMM, HHMMSS and milliseconds apart.
        longest = max(pc.max(pc.utf8_length(clocks)).as_py() or 0 for clocks, _ in self._cells.column("clock"))
        for (dates, lines), (clocks, _) in zip(self._as_formatted(), self._cells.column("clock"), strict=True):
            padded = pc.utf8_rpad(pc.utf8_lpad(clocks, 4 if longest <= 4 else 6 if longest <= 6 else 9, "0"), 9, "0")
            split = pc.replace_substring_regex(padded, r"^(\d\d)(\d\d)(\d\d)(\d{3})$", r"\1:\2:\3.\4")
            clocks = pc.if_else(pc.utf8_is_decimal(clocks), split, clocks)
            yield pc.binary_join_element_wise(dates, clocks, " ", null_handling="skip"), lines

    def _as_formatted(self) -> Iterator[Chunk]:
        for cells, lines in self._cells.column("time"):
            if not (form := self._context.hints.date_format):
                # pandas writes 20240301.0 for a column of numbers that has a gap.
                floats = mask_of(pc.match_substring_regex(cells[:1], FLOAT_DAY)).any()
                yield pc.replace_substring_regex(cells, FLOAT_DAY, r"\1") if floats else cells, lines
                continue
            parsed = self._parsed(cells, form)
            self._refuse(
                mask_of(parsed.is_null()), cells, lines, f"does not have the form {form}", "check --date-format"
            )
            yield as_strings(parsed.cast(pa.date32()) if "clock" in self._cells.fields else parsed), lines

    def _parsed(self, cells: Any, form: str) -> Any:
        import pandas as pd

        try:
            return pa.array(pd.to_datetime(cells.to_pandas(), format=form, errors="coerce", utc="%z" in form))
        except (ValueError, re.error) as error:
            raise self._context.refusal(f"--date-format: {error}") from None

    def _numbers(self, cells: Any, lines: Lines) -> tuple[Times, NDArray[np.int64]]:
        """Gives the whole parts, and the billionths. A float alone would round nanoseconds since 1970."""
        rounded = mask_of(pc.match_substring(cells, "E+"))
        self._refuse(rounded, cells, lines, "was rounded by a spreadsheet", "use the file as it was before that")
        floats = np.asarray(cells.cast(pa.float64()))
        self._refuse(np.abs(floats) > 9e18, cells, lines, "is not a time")
        integral = mask_of(pc.utf8_is_decimal(cells))
        exact = np.asarray(pc.if_else(integral, cells, "0").cast(pa.int64()))
        whole = np.where(integral, exact, np.floor(floats).astype(np.int64))
        return whole, np.where(integral, 0, np.rint(floats % 1 * 1e9)).astype(np.int64)

    def _from_numbers(self, whole: Times, nanos: NDArray[np.int32], rows: NDArray[np.bool_]) -> tuple[Times, bool]:
        newest, oldest = int(whole.max()), int(whole.min())
        if newest in DAY_COUNTS and oldest in DAY_COUNTS:
            self._context.note("times are a spreadsheet's count of days")
            return (whole - DAYS_TO_1970) * DAY + np.rint(nanos * 86_400e-9).astype(np.int64) * SECOND, True
        if newest in YEARS and oldest in YEARS and not nanos.any():
            return (whole - 1970).astype("datetime64[Y]").astype("datetime64[us]").astype(np.int64), True
        unit, per_second = next(((u, n) for u, n in UNITS.items() if newest // n in EPOCH_SECONDS), ("", 1))
        scales = np.full(len(whole), per_second, np.int32)
        # A time in a larger unit would land in January 1970. That is a real date only if the years after it follow.
        early = whole < EPOCH_SECONDS.start * per_second
        if early.any() and per_second > 1 and not (early & (whole > EPOCH_SECONDS.stop * per_second // 1000)).any():
            for scale in UNITS.values():
                scales[(whole >= EPOCH_SECONDS.start * scale) & (whole < EPOCH_SECONDS.stop * scale)] = scale
        odd = (whole < EARLIEST_SECOND * per_second) if unit else whole == newest
        if odd.any():
            line = self._cells.line_of(int(np.flatnonzero(rows)[odd.argmax()]))
            problem = f"time: {whole[odd.argmax()]} is not an epoch"
            if unit:
                raise self._context.flaw(f"{problem} in {unit}, as the others are", line)
            raise self._context.refusal(f"{problem} from 1980 to 2100: {OTHER_FORM}", line)
        units = [name for name, scale in UNITS.items() if (scales == scale).any()]
        self._context.note(f"times are {' and '.join(units)} since 1970")
        micros = whole * np.maximum(1, SECOND // scales) + np.rint(nanos / 1000 / scales).astype(np.int64)
        return np.where(scales > SECOND, whole // 1000, micros), False

    def _texts(self, cells: Any, lines: Lines) -> tuple[Times, NDArray[np.int32], NDArray[np.int32]]:
        """Gives each cell's time of day, and the numbers of the date and of the zone."""
        for pattern, order in REORDERED.items():
            if mask_of(pc.match_substring_regex(cells[:100], pattern)).any():
                cells = pc.replace_substring_regex(cells, pattern, order)
        spaced = pc.replace_substring_regex(cells, WITH_GAP, r"\1 \2:\3:\4.\5\6")
        parts = pc.extract_regex(spaced, PARTS)
        self._refuse(mask_of(parts.is_null()), cells, lines, "is not a time")
        hour, minute, second = (_integers(parts.field(name), pc.utf8_lpad, 1) for name in ("hour", "minute", "second"))
        micros = _integers(pc.utf8_slice_codeunits(parts.field("fraction"), 0, 6), pc.utf8_rpad, 6)
        morning, afternoon = (mask_of(pc.equal(pc.ascii_lower(parts.field("half")), half)) for half in "ap")
        impossible = (hour > np.where(morning | afternoon, 12, 24)) | (minute > 59) | (second > 60)
        self._refuse(impossible | ((hour == 24) & (minute + second > 0)), cells, lines, "has no such time of day")
        hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
        clock = ((hour * 60 + minute) * 60 + second) * SECOND + micros
        zones = self._zones.of(parts.field("zone"), lines)
        if len(self._zones.first_lines) > np.iinfo(np.int16).max:
            raise self._context.refusal(f"time: what follows the time of day is no zone: {OTHER_FORM}", int(lines[0]))
        return clock, self._dates.of(parts.field("date"), lines), zones

    def _zone(self, name: str, line: int, times: Times) -> tzinfo:
        if zone := zone_named(name) if name else None:
            return zone
        if re.search(r"\d", name):
            raise self._context.refusal(f"time: {name!r:.40} after the time of day is no zone: {OTHER_FORM}", line)
        if name and not self._context.hints.timezone:
            raise self._context.refusal(f"time: which zone is {name!r:.40}? Give --timezone", line)
        if self._context.hints.timezone:
            return self._default
        exchange = self._context.hints.calendar
        taken = calendar(exchange).zone if exchange and (times % DAY).any() else "UTC"
        self._context.note(f"times without a zone are taken as {taken}; --timezone says otherwise")
        return zone_named(taken) or self._default

    def _refuse(self, wrong: NDArray[np.bool_], cells: Any, lines: Lines, reason: str, cure: str = "") -> None:
        if wrong.any():
            problem, line = f"time: {cells[row := int(wrong.argmax())].as_py()!r:.40} {reason}", int(lines[row])
            raise self._context.refusal(f"{problem}: {cure}", line) if cure else self._context.flaw(problem, line)


def _integers(digits: Any, pad: Any, width: int) -> Times:
    return np.asarray(pad(digits, width, "0").cast(pa.int64()))
