"""How often models are right about the trend: raw and calibrated, with and without the summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from headstart.bench import Tables
from headstart.engine.engine import Engine
from headstart.lessons.rules import certification, history
from headstart.lessons.rules.certification import Trial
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


@dataclass(frozen=True)
class Plan:
    """The windows to calibrate on, and the later ones of each symbol to test on."""

    profile: Profile
    risk: float
    split: FitSplit
    tests: Mapping[str, list[LabelledWindow]]

    @property
    def windows(self) -> list[LabelledWindow]:
        return [*self.split.fit, *self.split.held_out, *(window for test in self.tests.values() for window in test)]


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


def evaluate(engine: Engine, plan: Plan, data_dir: Path, on_read: Callable[[], object]) -> Tables:
    calibrators = {
        summary: Calibrator(engine.model, plan.profile.model_copy(update={"summary": summary}))
        for summary in (True, False)
    }
    # The two variants of a window go in together, so that they share its bars' cells.
    pairs = zip(*(calibrator.prompts(plan.windows) for calibrator in calibrators.values()), strict=True)
    both = read_all(engine, [prompt for pair in pairs for prompt in pair], data_dir, on_read)
    calibrating = len(plan.split.fit) + len(plan.split.held_out)
    in_all, by_series = [], []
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
            in_all.append({"summary": "yes" if summary else "no", "read-out": name} | _scores(trials, threshold))
            for symbol, windows in plan.tests.items() if summary and calibration else ():
                by_series.append({"read-out": name, "series": symbol} | _scores(trials[: len(windows)], threshold))
                del trials[: len(windows)]
    return {"The trend, with 95% intervals": in_all, "With the summary, by series": by_series}


def _scores(trials: Sequence[Trial], threshold: float | None) -> dict[str, Any]:
    """With no threshold that could be certified, the gate is shut."""
    gate = certification.score_gate(trials, float("inf") if threshold is None else threshold)
    return {
        "windows": len(trials),
        "threshold": threshold,
        "coverage": str(gate.coverage),
        "of those, wrong": gate.errors.count,
        "header right": str(certification.accuracy(trials)),
        "fall-through right": str(certification.accuracy(trials, fall_through=True)),
        "commonest class": f"{certification.majority_baseline(trials).share:.1%}",
    }
