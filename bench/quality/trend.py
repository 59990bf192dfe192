"""How often models are right about the trend: raw and calibrated, with and without the summary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from headstart.engine.engine import Engine
from headstart.lessons.rules import certification, history
from headstart.lessons.rules.certification import Rate, Trial
from headstart.lessons.rules.history import LabelledWindow
from headstart.lessons.stored.calibrations import shipped
from headstart.lessons.teaching.calibration import (
    Calibrator,
    FitSplit,
    check_classes,
    split_to_certify,
    with_quiet_copies,
)
from headstart.lessons.teaching.readings import read_all
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar
from headstart.sessions.answers import rules
from headstart.sessions.answers.gate import PAPER_THRESHOLD, allowance

ALL = "all"


@dataclass(frozen=True)
class Plan:
    profile: Profile
    risk: float
    split: FitSplit
    tests: Mapping[str, list[LabelledWindow]]

    @property
    def windows(self) -> list[LabelledWindow]:
        return [*self.split.fit, *self.split.held_out, *(window for test in self.tests.values() for window in test)]


@dataclass(frozen=True)
class Row:
    model: str
    summary: bool
    read_out: str
    """`raw`, `calibrated` on the plan's history, or `shipped`."""
    series: str
    threshold: float | None
    """None where no threshold could be certified, so that the gate is shut."""
    coverage: Rate
    gated_right: dict[str, Rate]
    disagreements: Rate
    header_right: Rate
    full_path_right: dict[str, Rate]
    majority: Rate


def plan(
    calibrate_on: Sequence[Bar], test_on: Sequence[Bar], profile: Profile, risk: float, windows: int, test_windows: int
) -> Plan:
    labeller = partial(rules.label, "trend", profile=profile)
    split = split_to_certify(calibrate_on, profile, labeller, windows, risk)
    check_classes(split, profile.trend_choices)
    tests = {}
    for symbol, series in history.by_symbol(test_on).items():
        later = history.after(split.fit + split.held_out, history.windows(series, profile, labeller))
        if not later:
            raise InvalidInput(f"{symbol} has no whole window that is later than the history calibrated on")
        tests[symbol] = history.spread(later, test_windows)
    return Plan(profile, risk, with_quiet_copies(split, labeller), tests)


def evaluate(engine: Engine, plan: Plan, data_dir: Path, on_read: Callable[[], object]) -> Iterator[Row]:
    calibrators = {
        summary: Calibrator(engine.model, plan.profile.model_copy(update={"summary": summary}))
        for summary in (True, False)
    }
    # The two variants of a window go in together, so that they share its bars' cells.
    pairs = zip(*(calibrator.prompts(plan.windows) for calibrator in calibrators.values()), strict=True)
    both = read_all(engine, [prompt for pair in pairs for prompt in pair], data_dir, on_read)
    calibrating = len(plan.split.fit) + len(plan.split.held_out)
    for (summary, calibrator), readings in zip(calibrators.items(), (both[::2], both[1::2]), strict=True):
        fitted = calibrator.calibrate(plan.split, readings[:calibrating], "trend", plan.risk).calibration
        for name, calibration in {"raw": None, "calibrated": fitted, "shipped": shipped()}.items():
            if calibration and calibration.key != fitted.key:
                continue
            threshold = (
                calibration.certificate.threshold if calibration and calibration.certificate else PAPER_THRESHOLD
            )
            if threshold is not None:
                threshold += allowance(engine.model.runner.gap_noise, calibration.header if calibration else None)
            trials = calibrator.trials(plan.windows[calibrating:], readings[calibrating:], calibration)
            row = partial(_row, engine.model.name, summary, name, threshold, calibrator.choices)
            yield row(ALL, trials)
            for symbol, windows in plan.tests.items():
                yield row(symbol, trials[: len(windows)])
                del trials[: len(windows)]


def _row(
    model: str,
    summary: bool,
    read_out: str,
    threshold: float | None,
    choices: Sequence[str],
    series: str,
    trials: Sequence[Trial],
) -> Row:
    cut_off = float("inf") if threshold is None else threshold
    score, served = certification.score_gate(trials, cut_off), certification.accepted(trials, cut_off)
    classes = {ALL: None} | {choice: choice for choice in choices}
    return Row(
        model=model,
        summary=summary,
        read_out=read_out,
        series=series,
        threshold=threshold,
        coverage=score.coverage,
        gated_right={name: certification.accuracy(served, label) for name, label in classes.items()},
        disagreements=score.disagreements,
        header_right=certification.accuracy(trials),
        full_path_right={
            name: certification.accuracy(trials, label, fall_through=True) for name, label in classes.items()
        },
        majority=certification.majority_baseline(trials),
    )
