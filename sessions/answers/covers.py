"""Which answers about headlines are certified. A certificate is for one choice, on one feed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headstart.schemas.lessons import FeedRecord, Lesson, Likeness, Signs
from headstart.sessions.answers import likeness
from headstart.sessions.answers.basis import Grounds, unverified
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state.checkpoint import Checkpoint

UNCHECKED = "Not checked on this feed yet. Label some of its stories to find out how often it is wrong."
UNSEEN = f"Too few of this feed's stories have come to tell if it is like the examples: that takes {likeness.FEWEST}."
UNLIKE = "This feed's latest stories are unlike those that it was certified on. Label some of them to check it again."
STRANGE = "This text is unlike any that it was certified on, and may not be news: read it yourself."
WITHDRAWN = "The certificate was withdrawn"
UNSURE = "The model is unsure of this one: read it yourself."


class Cover(NamedTuple):
    """One choice's certificate, and the feed on which it holds."""

    threshold: float
    risk: float
    likeness: Likeness
    pooled: bool | None
    """Whether the latest stories of all sessions together are like that feed."""
    signs: Signs | None = None


Covers = Mapping[str, Sequence[Cover] | str]
"""By choice, its certificates with the least risk first, or why it has none."""


def covers_of(lesson: Lesson, record: FeedRecord | None, withdrawn: str | None) -> Covers:
    """`withdrawn` is about the lesson's own certificates. A later check on the feed stands by itself."""
    record = record if record and record.lesson_id == lesson.id else FeedRecord()

    def of(choice: str) -> Sequence[Cover] | str:
        found, own = [], lesson.by_choice.get(choice)
        if (bound := record.bounds.get(choice)) and record.likeness:
            found.append(Cover(bound.threshold, bound.risk, record.likeness, record.as_checked))
        why = record.withdrawn.get(choice) or withdrawn
        if own and own.threshold is not None and lesson.likeness and not why:
            pooled = record.like_file and choice not in record.rarer
            found.append(Cover(own.threshold, own.risk, lesson.likeness, pooled, lesson.signs.get(choice)))
        if found:
            return sorted(found, key=lambda cover: cover.risk)
        return f"{WITHDRAWN}, as {why}. Label more stories to earn a new one." if why else UNCHECKED

    return {choice: of(choice) for choice in lesson.choices}


def why_none(covers: Covers) -> str | None:
    """Says why no answer at all can be certified."""
    reasons = [each for each in covers.values() if isinstance(each, str)]
    return max(reasons, key=lambda each: each != UNCHECKED) if len(reasons) == len(covers) else None


def withdrawals(covers: Covers) -> dict[str, str]:
    """Gives the reason for each choice whose certificate was withdrawn."""
    return {choice: why for choice, why in covers.items() if isinstance(why, str) and why.startswith(WITHDRAWN)}


def latest_of(state: Checkpoint, story: int | None = None) -> list[likeness.Told]:
    """Gives a session's latest stories, up to the one at this index."""
    end, symbol = len(state.stories) if story is None else story + 1, symbol_of(state.id)
    return [(each.headline.text, symbol) for each in state.stories[max(0, end - likeness.LONG_WINDOW) : end]]


def holds(cover: Cover, latest: Sequence[likeness.Told]) -> bool | None:
    """Says whether a session's feed is the one that was certified. None if there are too few stories to tell."""
    own = likeness.is_alike(cover.likeness, latest)
    return cover.pooled if own is None else own and not (cover.signs and likeness.is_rarer(cover.signs, latest))


def grounds(covers: Sequence[Cover] | str, gap: float, latest: Sequence[likeness.Told], *, strange: bool) -> Grounds:
    """`latest` are the session's stories up to the one that was judged, so a replay finds what the live feed did."""
    if isinstance(covers, str):
        return unverified(covers)
    reasons = []
    for cover in covers:
        if not (alike := holds(cover, latest)):
            reasons.append(UNSEEN if alike is None else UNLIKE)
        elif strange or not likeness.is_familiar(cover.likeness, latest[-1][0]):
            reasons.append(STRANGE)
        elif gap <= cover.threshold:
            reasons.append(UNSURE)
        else:
            return {"basis": "certified", "reason": None, "risk_bound": cover.risk}
    return unverified(min(reasons, key=(STRANGE, UNSURE, UNSEEN, UNLIKE).index))
