"""Whether a model can tell good news from bad when the headline stands among prices. The labels are a model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from headstart.engine.engine import Engine
from headstart.lessons.rules import certification
from headstart.lessons.rules.certification import Rate
from headstart.lessons.rules.history import LabelledWindow
from headstart.lessons.teaching.calibration import Calibrator, FitSplit
from headstart.lessons.teaching.readings import read_all
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline

CHOICES = "good", "bad"
QUESTION = Question(question="Is the news good or bad for the stock?", choices=CHOICES)
LABELLED = [line.split("\t") for line in Path(__file__).with_name("headlines.tsv").read_text().splitlines()[1:]]


@dataclass(frozen=True)
class HeadlineRow:
    model: str
    calibrated: bool
    right: dict[str, Rate]
    ranked_right: Rate
    """Of a good and a bad headline beside the same prices, how often the good one leans further to "good"."""
    series: str = "headlines"


def windows_with_headlines(price_windows: Sequence[LabelledWindow]) -> list[LabelledWindow]:
    """Each headline comes once before the last bar of a rising window and once of a falling one."""
    rising, falling = (next(window for window in price_windows if window.label == label) for label in (0, 1))
    return [
        LabelledWindow(prices.bars, CHOICES.index(label), [Headline(time=prices.bars[-1].time, text=text)])
        for label, text in LABELLED
        for prices in (rising, falling)
    ]


def evaluate(
    engine: Engine, windows: Sequence[LabelledWindow], profile: Profile, data_dir: Path, on_read: Callable[[], object]
) -> list[HeadlineRow]:
    """Calibrated, each half of the headlines is judged by a fit on the other."""
    calibrator, half = Calibrator(engine.model, profile, QUESTION), len(windows) // 2
    readings = read_all(engine, calibrator.prompts(windows), data_dir, on_read)
    folds = [
        calibrator.calibrate(
            FitSplit(list(windows[fit]), list(windows[held])), readings[fit] + readings[held], "file", None
        )
        for fit, held in ((slice(half), slice(half, None)), (slice(half, None), slice(half)))
    ]
    margins = [reading.scores[0] - reading.scores[1] for (reading,) in readings]
    good, bad = ([m for m, window in zip(margins, windows, strict=True) if window.label == label] for label in (0, 1))
    rows, ranked = [], Rate(sum(one > other for one, other in zip(good, bad, strict=True)), len(good))
    for calibrated in (False, True):
        trials = [trial for fold in folds for trial in (fold.held_out if calibrated else fold.uncalibrated)]
        right = {label or "all": certification.accuracy(trials, label) for label in (None, *CHOICES)}
        rows.append(HeadlineRow(engine.model.name, calibrated, right, ranked))
    return rows
