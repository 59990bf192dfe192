"""A whole back-test, from records to a report: for the command, and in one call for a notebook."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from headstart.backtest.report import Report
from headstart.backtest.run import run_all
from headstart.backtest.setup import Setup
from headstart.backtest.stamps import Stamps
from headstart.infra.settings import ModelSettings, default_data_dir
from headstart.ingest.files.context import Hints
from headstart.ingest.files.frames import read_frames
from headstart.ingest.files.zones import zone_named
from headstart.ingest.replay import Replay
from headstart.schemas.errors import InvalidInput
from headstart.sessions.state.calendars import calendar as calendar_named

if TYPE_CHECKING:
    import pandas as pd

    from headstart.backtest.model import Answerer

MAX_HORIZONS, MAX_HORIZON = 6, 100_000
POOL_MB = 512

Progress = Callable[[int], AbstractContextManager[Callable[..., object]]]


def checked_horizons(horizons: Sequence[int]) -> list[int]:
    if not 0 < len(horizons) <= MAX_HORIZONS or not all(n == int(n) and 0 < n <= MAX_HORIZON for n in horizons):
        raise InvalidInput(f"give up to {MAX_HORIZONS} horizons, as counts of bars from 1 to {MAX_HORIZON:,}")
    return sorted(set(map(int, horizons)))


def report_of(
    sources: Sequence[Any],
    setup: Setup,
    horizons: Sequence[int],
    hints: Hints,
    *,
    load: Callable[[], "Answerer"],
    say: Callable[[str], object],
    daily: Sequence[Any] = (),
    label_file: Path | None = None,
    progress: Progress = lambda _: nullcontext(lambda _: None),
) -> Report:
    """`sources` and `daily` are paths or frames. `load` is called only if there is a question for the model."""
    hints = replace(hints, calendar=setup.profile.calendar)
    records, known = read_frames(sources, hints, say, setup.profile.interval_s)
    labels = None
    if label_file:
        from headstart.backtest.labels import Labels

        labels = Labels.read(label_file, setup, records, hints, say)
    zone = hints.timezone or (calendar_named(hints.calendar).zone if hints.calendar else "UTC")
    stamps = Stamps(zone_named(zone) or UTC, hints.calendar)
    stamps.note(records)
    replay = Replay(records, known)
    beside = Replay(*read_frames(daily, hints, say)) if daily else None
    answerer = load() if any(map(setup.questions, replay.everyone)) else None
    with progress(len(replay)) as advance:
        runs = run_all(replay, setup, answerer, labels.sampled_bars() if labels else {}, advance, beside)
    scores = labels.scores(setup, runs, answerer) if labels else {}
    return Report(setup, runs, horizons, stamps, scores, answerer)


def backtest(
    *sources: Any,
    signals: Mapping[str, Any] | str | os.PathLike[str],
    horizons: Sequence[int] = (1, 5, 20),
    table: Literal["returns", "alerts", "screens", "answers"] = "returns",
    calendar: str | None = None,
    daily: Sequence[Any] = (),
    model: str | None = None,
    news_model: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    redis: str | None = None,
    **hints: Any,
) -> "pd.DataFrame":
    """Runs signals over DataFrames or files, and gives one of the tables. Its `attrs["notes"]` say what could mislead.

    `signals` is a file as `--standing` takes, or what one would hold. `hints` are the reader's, such as `timezone`.
    """
    import pandas as pd

    if not sources:
        raise InvalidInput("give one or more DataFrames or files of prices and headlines")
    if table not in (tables := ("returns", "alerts", "screens", "answers")):
        raise InvalidInput(f"table: give one of {', '.join(tables)}")
    given = dict(signals) if isinstance(signals, Mapping) else Path(signals)
    setup = Setup.read(given, calendar=calendar)

    def load() -> "Answerer":
        from headstart.backtest.model import load_answerer

        wanted = ModelSettings(model, pool_mb=POOL_MB, news_model=news_model)
        # It runs a loop, and a notebook's thread has one already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(load_answerer, setup, wanted, Path(data_dir or default_data_dir()), redis).result()

    notes: list[str] = []
    report = report_of(
        sources, setup, checked_horizons(horizons), Hints(**hints), load=load, say=notes.append, daily=daily
    )
    header, *rows = report.tables()[table]
    frame = pd.DataFrame(rows, columns=list(header))
    for name, query in setup.standing.items() if table == "answers" else ():
        if query.expression and not setup.choices.get(name, True) and header.count(name) == 1:
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
    frame.attrs["notes"] = [*notes, *report.cautions()]
    return frame
