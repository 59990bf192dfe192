"""From times as a wall clock showed them to UTC. Times are microseconds since 1970."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from headstart.schemas.base import EPOCH

Times = NDArray[np.int64]

MICROSECOND = timedelta(microseconds=1)
# Clocks change only on these.
QUARTER_HOUR = timedelta(minutes=15) // MICROSECOND
# CST, IST and BST each mean several zones, and are left to --timezone.
HOURS = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "MEZ": 1}
HOURS |= {"MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "Z": 0, "UTC": 0, "GMT": 0}
OFFSET = re.compile(r"(?:UTC|GMT)?\s*([-+])(\d\d?):?([0-5]\d)?(?:\s+[A-Z(].*)?")
PLACE = re.compile(r"\b(?:Africa|America|Asia|Australia|Europe|Pacific|US)/[A-Z][\w/]+")


def zone_mentioned(text: str) -> str | None:
    return next(filter(zone_named, PLACE.findall(text.replace("\\/", "/"))), None)


def zone_named(name: str) -> tzinfo | None:
    if name.upper() in HOURS:
        return timezone(timedelta(hours=HOURS[name.upper()]))
    try:
        if offset := OFFSET.fullmatch(name.upper()):
            return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
        return ZoneInfo("America/New_York" if name == "ET" else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


class SkippedTime(Exception):
    """The clocks went forward over it."""

    def __init__(self, row: int) -> None:
        self.row = row


def to_utc(wall: Times, zone: tzinfo, series: NDArray[np.int32], *, distinct: bool) -> Times:
    """Converts wall-clock times. An hour that the clocks repeat is told apart by the order of a series' rows.

    `distinct` says that a series has each time once, as bars do and trades don't.
    """
    if isinstance(zone, timezone):
        return wall - zone.utcoffset(None) // MICROSECOND
    quarters = np.unique(wall // QUARTER_HOUR)
    shown = [(EPOCH + int(quarter) * QUARTER_HOUR * MICROSECOND).replace(tzinfo=zone) for quarter in quarters]
    first, second = (
        np.array([(time.replace(fold=fold).utcoffset() or timedelta()) // MICROSECOND for time in shown])
        for fold in (0, 1)
    )
    places = np.searchsorted(quarters, wall // QUARTER_HOUR)
    # A day with no time of its own starts when it can, even where the clocks skip midnight.
    if (skipped := (first < second)[places] & (wall % (96 * QUARTER_HOUR) != 0)).any():
        raise SkippedTime(int(skipped.argmax()))
    utc: Times = wall - first[places]
    twice = np.flatnonzero((first > second)[places])
    newest = dict[tuple[int, int], int]()
    repeating = set()
    for row in twice if wall[0] <= wall[-1] else twice[::-1]:
        night = int(series[row]), int(wall[row] // (96 * QUARTER_HOUR))
        if night in newest and wall[row] < newest[night] + distinct:
            repeating.add(night)
        newest[night] = wall[row]
        if night in repeating:
            utc[row] = wall[row] - second[places[row]]
    return utc
