"""What a model's answer rests on. It is certified unless there is a reason, which says what would mend it.

A reason is read by traders, in the dashboard and on their phones. So it is plain text, with no command or option.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from headstart.schemas.answers import Basis
from headstart.schemas.base import digest
from headstart.schemas.calibration import Calibration
from headstart.schemas.lessons import FeedRecord, Lesson, Subject
from headstart.sessions.answers import rules
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint

NO_HEADLINE = "The session has no headline to judge: send it one, or subscribe it to a topic of news."
FREE_TEXT = "Free text is never certified: check it yourself, or give the question choices and teach it."
UNTAUGHT = "Nobody has taught this question here, so it is a guess: check it yourself, or teach it from examples."
UNTAUGHT_HEADLINE = "Nobody has taught this question, so it is a guess: label some stories, or teach it from a file."
ONE_ANSWER = (
    "Untaught, the model has given this one answer to all recent stories, so it is a guess that says nothing: "
    "label some stories, or teach it from a file."
)
UNCERTIFIED_TREND = (
    "Nobody has checked this model's trend with these settings, so it is a guess: "
    "look at the chart yourself, or calibrate it on a file of your prices."
)
NOT_GATED = "The model was not sure of this trend, or was asked to work it out anew: look at the chart yourself."
OTHER_QUESTION = "This is the trend, and no answer to your question: turn off any_question in the profile's gate."
NOT_FIRED = "The model is unsure of this trend: look at the chart yourself."
RECALLED = "It was never checked with notes before the question: ask without notes for a certified answer."
OTHER_THRESHOLD = "It was never checked at the gate's threshold that this profile sets: leave that unset."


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
        return "This question was calibrated without a certificate: calibrate it again, and name a risk to certify."
    if source.certificate.threshold is None:
        return f"Its check could not show that it is seldom wrong: {again} it with more labels, or allow more risk."
    if source.key in trust.withdrawn:
        return f"The certificate was withdrawn, as {trust.withdrawn[source.key]}: {again} the question again."
    return None


def grounds(
    source: Calibration | Lesson,
    trust: Trust,
    state: Checkpoint,
    gap: float,
    allowance: float,
    *,
    sees_stories: bool,
    choice: str = "",
) -> Grounds:
    """Gives those of an answer about the window. Each choice of a lesson has its own, but in format 2."""
    if reason := why_uncovered(source, trust) or _why_unlike(source, state, sees_stories):
        return unverified(reason)
    certificate = (source.by_choice.get(choice) if isinstance(source, Lesson) else None) or source.certificate
    if not certificate or certificate.threshold is None:
        return unverified(f"Its check could not show that {choice!r} is seldom wrong: teach it more cases of that.")
    if gap <= certificate.threshold + allowance:
        return unverified("The model is unsure of this one: check it yourself, or teach it more cases like this.")
    return {"basis": "certified", "reason": None, "risk_bound": certificate.risk}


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
