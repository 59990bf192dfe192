"""Reads a session's stories in event time: those of a span up to a moment, and the answer about the newest."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from headstart.schemas.profile import DAY_SECONDS
from headstart.sessions.expressions.evaluation import MISSING, NO_NEWS, Result
from headstart.sessions.expressions.terms import News
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.moments import Moments, close_of, newest
from headstart.sessions.state.stories import Story, index_at, question_digest

# The age of the news where there is none. With 0, `age("news") < minutes(15)` would be true.
NEVER = 1e9
UNJUDGED = Result.no_data("A story that it reads has not been judged by that question.")
_FORGOTTEN = Result.no_data("The session no longer holds all the stories of that span: shorten it.")
# Chinese and Japanese have no spaces between their words.
_LETTER = r"[^\W\u2e80-\u9fff]"


def is_fresh(state: Checkpoint, seconds: float, bars: int, stories: int) -> bool:
    """Says whether a moment's newest story is under a day old, or else no later than the next bar's close."""
    if not stories:
        return False
    told = state.stories[stories - 1].seconds
    return seconds <= told + DAY_SECONDS or bars < 2 or close_of(state, bars - 2)[0] <= told


def has_fresh_story(state: Checkpoint) -> bool:
    return bool(state.stories) and is_fresh(state, newest(state)[0], len(state.bars), len(state.stories))


def answers(state: Checkpoint, name: str, moments: Moments) -> list[Result]:
    """Gives a question's answer about each moment's newest story, while that is fresh."""
    question = question_digest(state.standing[name])
    return [
        judged(state.stories[stories - 1], name, question) if is_fresh(state, seconds, bars, stories) else NO_NEWS
        for seconds, bars, stories in zip(*(each.tolist() for each in moments[:3]), strict=True)
    ]


def judged(story: Story, name: str, question: str) -> Result:
    """Gives a story's judgement. One from before a new lesson stands as it was made."""
    judgement = story.judgements.get(name)
    return judgement.result if judgement and judgement.question == question else UNJUDGED


def counted(state: Checkpoint, term: News, seconds: float, stories: int) -> list[Story]:
    """Lists the stories that a term counts at one moment."""
    some = state.stories[index_at(state.stories, (seconds - term.span, -1)) : stories] if term.span else ()
    return [story for story, (counts, _) in zip(some, _verdicts(state, term, some), strict=True) if counts]


def results(state: Checkpoint, term: News, moments: Moments) -> list[Result]:
    """Gives a term's value at each moment, with the basis of what it counts. A count of 0 rests on all the rest."""
    pairs = list(zip(moments.seconds.tolist(), moments.stories.tolist(), strict=True))
    if term.function == "age":
        return [Result("", seconds - state.stories[told - 1].seconds if told else NEVER) for seconds, told in pairs]
    if term.reference and term.reference.source.name not in state.standing:
        return [MISSING] * len(pairs)
    first = index_at(state.stories, (pairs[0][0] - term.span, -1))
    stories = state.stories[first : pairs[-1][1]]
    times = [story.seconds for story in stories]
    verdicts = list(_verdicts(state, term, stories))
    # Before each story: the count, and the newest that has no answer, is counted and unverified, or is unverified.
    before = [(0, -1, -1, -1)]
    for place, (counts, result) in enumerate(verdicts):
        count, unknown, doubted, unverified = before[-1]
        unknown = place if result.basis == "no_data" else unknown
        unverified = place if result.basis == "unverified" and not term.certified else unverified
        before.append((count + counts, unknown, place if counts and unverified == place else doubted, unverified))

    def at(seconds: float, stop: int) -> Result:
        if state.forgotten is not None and state.forgotten >= seconds - term.span:
            return _FORGOTTEN
        start = min(stop, bisect_left(times, seconds - term.span))
        count, unknown, doubted, unverified = before[stop]
        if unknown >= start:
            return verdicts[unknown][1]
        count -= before[start][0]
        if (weakest := doubted if count else unverified) >= start:
            return Result("", float(count), "unverified", verdicts[weakest][1].reason)
        by_model = term.reference and (count or (start < stop and not term.certified))
        return Result("", float(count), "certified" if by_model else "computed")

    return [at(seconds, max(0, told - first)) for seconds, told in pairs]


def _verdicts(state: Checkpoint, term: News, stories: Sequence[Story]) -> Iterator[tuple[bool, Result]]:
    """Says of each story whether it counts, and by which answer."""
    if not term.reference:
        return ((not term.text or _mentions(term.text, each.headline.text), NO_NEWS) for each in stories)
    query = state.standing.get(name := term.reference.source.name)
    question = question_digest(query) if query and stories else ""
    found = (judged(story, name, question) for story in stories)
    return ((each.answer == term.text and (each.basis == "certified" or not term.certified), each) for each in found)


@lru_cache(2**14)
def _mentions(words: str, text: str) -> bool:
    pattern = r"\s+".join(map(re.escape, words.casefold().split()))
    return bool(re.search(f"(?<!{_LETTER}){pattern}(?!{_LETTER})", text.casefold()))
