"""Calibrates one question on history: split by time, read, fit, then judge on windows that the fit never saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from headstart.engine.model.loader import Model
from headstart.lessons.rules import history
from headstart.lessons.rules.certification import Trial, certify, windows_needed
from headstart.lessons.rules.history import LabelledWindow, Labeller
from headstart.lessons.teaching.readings import Prompt
from headstart.schemas.calibration import Calibration, Labels, ReadOut
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.records import Bar
from headstart.sessions.answers import gate
from headstart.sessions.answers.gate import margins
from headstart.sessions.prompt.branches import Reading
from headstart.sessions.prompt.layout import Layout

MIN_FIT_WINDOWS, MAX_FIT_WINDOWS = 30, 120
MIN_PER_CLASS = 3
FIT_SHARE = 0.75
QUIET_COPIES, QUIET_SHARE = 30, 0.02

# Without it the scale would grow without bound wherever the margins separate the classes.
RIDGE = 0.05


@dataclass(frozen=True)
class FitSplit:
    fit: list[LabelledWindow]
    held_out: list[LabelledWindow]


@dataclass(frozen=True)
class Result:
    calibration: Calibration
    choices: tuple[str, ...]
    held_out: list[Trial]
    uncalibrated: list[Trial]


def split_to_fit(bars: Sequence[Bar], profile: Profile, labeller: Labeller, most: int | None) -> FitSplit:
    """With no certificate at stake, windows on one side of the split may overlap, so a short history will do."""
    found = history.windows(bars, profile, labeller, overlap=True)
    if len(found) < MIN_FIT_WINDOWS / FIT_SHARE:
        needed = round(MIN_FIT_WINDOWS / FIT_SHARE)
        raise InvalidInput(
            f"too little history: calibrating needs {needed} labelled windows, which is about "
            f"{needed + profile.window + profile.hop} bars of one symbol, and the files give {len(found)}"
        )
    most = most or round(MAX_FIT_WINDOWS / FIT_SHARE)
    fit = history.spread(found[: round(len(found) * FIT_SHARE)], round(most * FIT_SHARE))
    return FitSplit(fit, history.spread(history.after(fit, found), most - len(fit)))


def split_to_certify(
    bars: Sequence[Bar], profile: Profile, labeller: Labeller, most: int | None, risk: float
) -> FitSplit:
    """No two windows share a bar. By default there are enough of them for a few failures not to matter."""
    needed = windows_needed(risk)
    total = MIN_FIT_WINDOWS + needed
    if most is not None and most < total:
        raise InvalidInput(f"--windows is {most}, and a risk of {risk * 100:g}% needs at least {total}")
    found = history.windows(bars, profile, labeller)
    chosen = history.spread(found, most or MAX_FIT_WINDOWS + 3 * needed)
    fit = chosen[: min(max(len(chosen) - 2 * needed, MIN_FIT_WINDOWS), MAX_FIT_WINDOWS)]
    held_out = history.after(fit, chosen) if fit else []
    if len(held_out) < needed:
        length = profile.window + (profile.hop - 1) / 2
        raise InvalidInput(
            f"too little history: a risk of {risk * 100:g}% needs {total} labelled windows that don't overlap "
            f"({MIN_FIT_WINDOWS} to fit, then {needed} later ones to certify), which is about {total * length:,.0f} "
            f"bars. The files give {len(fit) + len(held_out)}: add files, or raise --risk"
        )
    return FitSplit(fit, held_out)


def with_quiet_copies(split: FitSplit, labeller: Labeller) -> FitSplit:
    """Also fits on some windows with their moves shrunk. Held-out windows stay real, and so does the certificate.

    A model's margin narrows as the change does. Daily bars hold few small changes, so a fit on them alone draws the
    line in the wrong place for a quiet hour.
    """
    copies = [history.quieter(window.bars, QUIET_SHARE) for window in history.spread(split.fit, QUIET_COPIES)]
    labelled = [LabelledWindow(bars, label) for bars in copies if (label := labeller(bars)) is not None]
    return FitSplit(split.fit + labelled, split.held_out)


def check_classes(split: FitSplit, choices: Sequence[str]) -> None:
    counts = Counter(window.label for window in split.fit)
    for number, choice in enumerate(choices):
        if counts[number] < MIN_PER_CLASS:
            raise InvalidInput(
                f"only {counts[number]} of the {len(split.fit)} windows to fit on are {choice!r}, and each answer "
                f"needs {MIN_PER_CLASS}: use a longer or more varied history"
            )


class Calibrator:
    def __init__(self, model: Model, profile: Profile, question: Question | None = None) -> None:
        """With no question it calibrates the trend, which has a read-out at the header as well."""
        self._model, self._layout = model, Layout(model.tokenizer, profile)
        self.choices = question.choices if question and question.choices else profile.trend_choices
        self._question = self._layout.question(question) if question else None
        self._branches = [self._question] if self._question else [self._layout.trend, self._layout.header]

    def prompts(self, windows: Sequence[LabelledWindow]) -> list[Prompt]:
        return [(self._layout.trunk(window.bars, window.headlines), self._branches) for window in windows]

    def calibrate(
        self, split: FitSplit, readings: Sequence[list[Reading]], labels: Labels, risk: float | None
    ) -> Result:
        """`readings` are those of the windows to fit on, then of the held-out ones."""
        fit, held_out = readings[: len(split.fit)], readings[len(split.fit) :]
        classes = [window.label for window in split.fit]
        question, *header = (fit_read_out(of_branch, classes) for of_branch in zip(*fit, strict=True))
        calibration = Calibration(
            key=self._layout.calibration_key(self._model.fingerprint, self._question),
            model=self._model.name,
            created=datetime.now(UTC),
            windows=len(fit),
            labels=labels,
            question=question,
            header=header[0] if header else None,
            headlines=self._layout.profile.headlines if split.fit[0].headlines else None,
        )
        trials = self.trials(split.held_out, held_out, calibration)
        if risk is not None:
            certificate = certify(self.trials(split.fit, fit, calibration), trials, risk)
            calibration = calibration.model_copy(update={"certificate": certificate})
        return Result(calibration, self.choices, trials, self.trials(split.held_out, held_out, None))

    def trials(
        self, windows: Sequence[LabelledWindow], readings: Sequence[list[Reading]], calibration: Calibration | None
    ) -> list[Trial]:
        """Judges windows through the same functions that serve answers."""
        trials = []
        for window, (question, *header) in zip(windows, readings, strict=True):
            full = gate.choose(self.choices, question.scores, calibration.question if calibration else None)
            answer, gap, admissible = full.answer, full.gap, True
            if header:
                ready = gate.read(
                    header[0], self._layout.header, self.choices, calibration.header if calibration else None
                )
                answer, gap, admissible = ready.verdict.answer, ready.gap, ready.admissible
            trials.append(Trial(answer, full.answer, self.choices[window.label], gap, admissible))
        return trials


def fit_read_out(readings: Sequence[Reading], labels: Sequence[int]) -> ReadOut:
    """Fits by logistic regression on the margins. Classes weigh the same, so a bull market cannot pass for skill."""
    raw = np.array([margins(reading.scores) for reading in readings])
    scaler = StandardScaler().fit(raw)
    fitted = LogisticRegression(C=1 / (2 * RIDGE), class_weight="balanced", tol=1e-8, max_iter=1000)
    fitted.fit(scaler.transform(raw), labels)
    terms = np.column_stack([fitted.coef_, fitted.intercept_])
    # A read-out gives each choice's margin over the last. With two, scikit-learn gives the last's over the first.
    terms = terms[:-1] - terms[-1] if len(terms) > 1 else -terms
    scale = terms[:, :-1] / scaler.scale_
    return ReadOut(scale=scale.tolist(), bias=(terms[:, -1] - scale @ scaler.mean_).tolist())
