"""Replies as pandas DataFrames. Times are in UTC."""

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from headstart.schemas.events import AnswerList
from headstart.schemas.history import HistoryEntry
from headstart.schemas.screens import Screen
from headstart.schemas.sessions import StoryInfo

if TYPE_CHECKING:
    import pandas as pd

TIMES = {"time", "as_of", "published"}


def of_answers(found: AnswerList) -> "pd.DataFrame":
    if lacking := [*found.pending, *found.errors]:
        warnings.warn(f"{len(lacking)} session(s) have answers that are not ready, such as {lacking[0]}", stacklevel=1)
    columns = "session name answer value basis reason as_of version risk_bound headline warnings"
    return _frame((_flat(each) for each in found.answers), columns.split(), only=True)


def of_screen(found: Screen, shown: Sequence[str]) -> "pd.DataFrame":
    if found.undecided:
        first = found.undecided[0]
        warnings.warn(f"{len(found.undecided)} session(s) are undecided. {first.session}: {first.reason}", stacklevel=1)
    columns = ["session", *shown, "as_of", "basis", "reason", "warnings", "version"]
    return _frame((dict(each) | each.values for each in found.matches), columns, only=True)


def of_history(entries: Sequence[HistoryEntry]) -> "pd.DataFrame":
    return _frame(map(_flat, entries), list(HistoryEntry.model_fields))


def of_stories(stories: Sequence[StoryInfo]) -> "pd.DataFrame":
    def row(story: StoryInfo) -> dict[str, Any]:
        cells: dict[str, Any] = {"time": story.time, "id": story.id, "text": story.text}
        for name, judged in story.answers.items():
            cells |= {f"{name} answer" if name in cells else name: judged.answer, f"{name} basis": judged.basis}
        return cells

    return _frame(map(row, stories), ["time", "id", "text"])


def _flat(answer: Any) -> dict[str, Any]:
    return dict(answer) | {"name": answer.name or "trend", "headline": answer.headline and answer.headline.text}


def _frame(rows: Iterable[dict[str, Any]], columns: list[str], *, only: bool = False) -> "pd.DataFrame":
    """Has these columns even with no rows."""
    import pandas as pd

    listed = list(rows)
    frame = pd.DataFrame(listed, columns=columns if only or not listed else None)
    return frame.assign(**{name: pd.to_datetime(frame[name], utc=True) for name in TIMES.intersection(columns)})
