"""What a model's answer rests on. It is certified unless there is a reason, which says what would mend it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from headstart.schemas.answers import Basis
from headstart.schemas.base import digest
from headstart.schemas.calibration import Calibration, Certificate
from headstart.schemas.lessons import FeedRecord, Lesson, Subject
from headstart.sessions.answers import rules
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint

NO_HEADLINE = "The session has no headline to judge: send it one, or subscribe it to a topic of news."
FREE_TEXT = "Free text is never certified: give the question choices, and teach it with `headstart teach`."
UNTAUGHT = "No certificate covers this question with this model and profile, so it is a guess: run `headstart teach`."
UNTAUGHT_HEADLINE = (
    "Nobody has taught this question, so it is a guess: label some headlines with `headstart label`, "
    "or teach it from a file."
)
ONE_ANSWER = (
    "Untaught, the model has given this one answer to all recent stories, so it is a guess that says nothing: "
    "label some headlines with `headstart label`, or teach it from a file."
)
UNCERTIFIED_TREND = (
    "No certificate covers the trend with this model and profile: run `headstart calibrate --risk 0.05`."
)
NOT_GATED = (
    "The trend's certificate covers only what the gate serves, and this answer fell through to the model: "
    "ask in mode `auto` once the version is ready, or teach the trend."
)
OTHER_QUESTION = "The gate gave the trend's answer without reading this question: turn off `gate.any_question`."
NOT_FIRED = "The gate did not fire on this window: ask for the trend, which then falls through to the model."
RECALLED = "Notes were put before the question, and no certificate was earned with those: leave out `recall`."
OTHER_THRESHOLD = "The profile's `gate.threshold` is not one that was certified: leave it unset."


@dataclass(frozen=True)
class Trust:
    """All that is known of how far a model can be trusted with one layout."""

    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    lessons: Mapping[str, Lesson] = field(default_factory=dict)
    """The lessons that apply, by `question_id`."""
    withdrawn: Mapping[str, str] = field(default_factory=dict)
    """Why an audit withdrew a certificate, by the key of its calibration or lesson."""
    adapters: Sequence[object] = field(default=(), compare=False)
    """Holding the lessons' adapters keeps them loaded."""
    gap_noise: float = 0.0
    """How far a raw gap moves with the shape of its pass, on this worker."""
    feeds: Mapping[str, FeedRecord] = field(default_factory=dict)
    """What was found on this tenant's feed, by `question_id`."""
    lesson_noise: Callable[[Lesson], float] = field(default=lambda _: 0.0, compare=False)
    """Gives the same as `gap_noise` for a lesson, whose own head decides it."""


class Grounds(TypedDict):
    basis: Basis
    reason: str | None
    risk_bound: float | None


def question_id(about: Subject, question: str | None, choices: Sequence[str]) -> str:
    """Case, spacing and the order of the choices don't matter. Every wording of the trend is None."""
    return digest(about, question and " ".join(question.casefold().split()), sorted(choices))


def question_ids(about: Subject, question: str, choices: Sequence[str]) -> list[str]:
    """Gives the question's id, and then those that it has with another mark at its end, or none."""
    bare = question.rstrip("?.! ")
    return [question_id(about, each, choices) for each in dict.fromkeys([question, f"{bare}?", bare, f"{bare}."])]


def unverified(reason: str) -> Grounds:
    return {"basis": "unverified", "reason": reason, "risk_bound": None}


def why_uncovered(source: Calibration | Lesson, trust: Trust) -> str | None:
    """Says why no answer at all can be certified by a calibration or a lesson."""
    again = "teach" if isinstance(source, Lesson) else "calibrate"
    if source.certificate is None:
        return "This question was calibrated without a certificate: run `headstart calibrate` with `--risk`."
    if source.certificate.threshold is None:
        return f"No threshold could be certified for this question: {again} it with more labels, or a higher `--risk`."
    if source.key in trust.withdrawn:
        return f"The certificate was withdrawn, as {trust.withdrawn[source.key]}: {again} the question again."
    return None


def grounds(
    source: Calibration | Lesson, trust: Trust, state: Checkpoint, gap: float, allowance: float, *, sees_stories: bool
) -> Grounds:
    """Gives those of an answer about the window."""
    reason = why_uncovered(source, trust) or _why_unlike(source, state, sees_stories)
    if reason := reason or _why_too_close(source.certificate, gap, allowance):
        return unverified(reason)
    assert source.certificate, "without one, there is a reason"
    return {"basis": "certified", "reason": None, "risk_bound": source.certificate.risk}


def _why_unlike(source: Calibration | Lesson, state: Checkpoint, sees_stories: bool) -> str | None:
    """A certificate is earned on full windows of one kind that have a right answer, and says nothing of others."""
    profile = state.profile
    if len(state.bars) < profile.window:
        return f"The certificate covers only full windows: send {profile.window - len(state.bars)} more bar(s)."
    with_headlines = sees_stories and window.headlines_beside(window.visible(state), state)
    if source.headlines != (profile.headlines if with_headlines else None):
        kind = "these headlines" if with_headlines else "no headline"
        return (
            f"Not checked on windows with {kind}, such as this one. Teach or calibrate it on history that is like it."
        )
    if (
        source.labels not in ("file", "teacher", "expression", "queue")
        and rules.label(source.labels, state.bars, profile) is None
    ):
        return "This window is an exact tie, or lacks the figure that is judged, so no answer is right: wait for a bar."
    return None


def _why_too_close(certificate: Certificate | None, gap: float, allowance: float) -> str | None:
    if certificate and certificate.threshold is not None and gap <= (needed := certificate.threshold + allowance):
        return (
            f"The model is unsure, with a gap of {gap:.2f} where the certificate needs over {needed:g}: "
            "check it yourself, or teach it more cases like this."
        )
    return None
