"""A session's stories. A story is a headline with its repeats and revisions, and it keeps its judgements.

Two headlines are one story if they have the same id or the same words, and are at most `JOIN_SECONDS` apart. A story
stands at the time of its earliest headline, and has the text of its latest. So the order of arrival changes neither.
"""

import hashlib
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, count
from math import inf
from operator import attrgetter, is_not
from typing import NamedTuple, Self

from headstart.schemas.base import digest
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.expressions.evaluation import Result

JOIN_SECONDS = 12 * 3600
KEPT_SECONDS = 30 * 86_400
# A story counts as its text and this much more, which is about what it takes in the store with one judgement.
BUDGET_BYTES, STORY_BYTES = 2 * 2**20, 400
KEYS_KEPT = 64
# News wires mark a revision in its text.
_REVISION_MARK = re.compile(r"^(?:(?:update \d+|corrected|refile|rpt) ?[-:] ?)+")

Place = tuple[float, int]
"""Where a moment stands on the timeline: its time in seconds, and then a story's number, or -1 for a bar's close."""


class Judgement(NamedTuple):
    question: str
    """The digest of what was asked."""
    stamp: str
    """The digest of that, of the model, and of any lesson and its certificate."""
    result: Result


class Story(NamedTuple):
    seconds: float
    number: int
    """Counts up as stories come, and so orders those of one time."""
    ids: tuple[str, ...]
    """Its headlines' ids. The earliest's comes first, and is the story's."""
    headline: Headline
    worded: float
    """The time since which it has had this text."""
    last: float
    """The time of its latest headline."""
    keys: tuple[str, ...]
    """The digests of its headlines' ids and words."""
    judgements: Mapping[str, Judgement] = {}
    """By the name of the standing query."""
    untold: tuple[str, ...] = ()
    """The judgements that wait for those of earlier stories, before they go to history and to listeners."""

    @property
    def place(self) -> Place:
        return self.seconds, self.number

    @property
    def size(self) -> int:
        return len(self.headline.text) + STORY_BYTES

    @classmethod
    def of(cls, headline: Headline, number: int) -> Self:
        seconds = headline.time.timestamp()
        words = _digest("text", _REVISION_MARK.sub("", " ".join(headline.text.casefold().split())))
        keys = (words, _digest("id", headline.id)) if headline.id else (words,)
        plain = Headline.model_construct(time=headline.time, text=headline.text)
        return cls(seconds, number, (_digest(repr(seconds), words),), plain, seconds, seconds, keys)


Stories = tuple[Story, ...]
"""In the order of their places."""

_PLACE = attrgetter("seconds", "number")


def question_digest(query: Question) -> str:
    return digest(query.question, query.choices)


def index_at(stories: Stories, place: Place) -> int:
    """Counts the stories before a place."""
    return bisect_left(stories, place, key=_PLACE)


def shared_length(before: Stories, after: Stories) -> int:
    """Counts the stories with which both start, going by their times and texts."""
    shortest = min(len(before), len(after))
    others = () if before is after else compress(count(), map(is_not, before, after))
    return next((index for index in others if before[index].headline != after[index].headline), shortest)


def expired(stories: Stories) -> int:
    """Counts the oldest stories that are past their 30 days, or over the budget. The newest is never among them."""
    if not stories:
        return 0
    start = index_at(stories, (stories[-1].seconds - KEPT_SECONDS, -1))
    size = 0
    for index in range(len(stories) - 1, start - 1, -1):
        if (size := size + stories[index].size) > BUDGET_BYTES:
            return index + 1
    return start


class StoryDraft:
    """Stories that are taking headlines."""

    def __init__(self, stories: Stories, next_number: int, forgotten: float | None) -> None:
        """`forgotten` is the time of the newest story that was dropped."""
        self._held = stories
        self._forgotten = -inf if forgotten is None else forgotten
        self.next_number = next_number
        self.added = 0
        self._changed: dict[int, Story | None] = {}
        self._by_key: defaultdict[str, dict[int, Story]] = defaultdict(dict)
        self._indexed_from = inf

    def take(self, headline: Headline) -> str:
        """Gives the headline's outcome."""
        story = new = Story.of(headline, self.next_number)
        joined: list[Story] = []
        while other := self._partner(story):
            self._remove(other)
            joined.append(other)
            story = _joined(other, story)
        if not joined and self._too_old(new):
            return "late"
        self._add(story)
        self.added += 1 - len(joined)
        if not joined:
            self.next_number += 1
            return "accepted"
        return "duplicates" if story.headline.text == joined[0].headline.text else "corrected"

    def finished(self) -> Stories:
        changed = self._changed
        if not changed:
            return self._held
        kept = [story for story in self._held if story.number not in changed]
        stories = tuple(sorted([*kept, *filter(None, changed.values())], key=_PLACE))
        return self._held if stories == self._held else stories

    def _too_old(self, story: Story) -> bool:
        """It may be one that was dropped, and would then be judged and told twice."""
        tied = bool(self._held) and self._held[0].seconds == story.seconds
        return story.seconds <= self._forgotten and not tied

    def _partner(self, story: Story) -> Story | None:
        since, until = story.seconds - JOIN_SECONDS, story.last + JOIN_SECONDS
        self._index(since)
        others = (other for key in story.keys for other in self._by_key[key].values())
        return next((other for other in others if since <= other.last and other.seconds <= until), None)

    def _index(self, since: float) -> None:
        """A live headline can join only the last hours' stories, so the older are indexed only for a late one."""
        if since < (until := self._indexed_from):
            self._indexed_from = since = since if until == inf else -inf
            for story in [story for story in self._held if since <= story.last < until]:
                for key in story.keys:
                    self._by_key[key][story.number] = story

    def _add(self, story: Story) -> None:
        self._changed[story.number] = story
        for key in story.keys:
            self._by_key[key][story.number] = story

    def _remove(self, story: Story) -> None:
        self._changed[story.number] = None
        for key in story.keys:
            del self._by_key[key][story.number]


def with_judgements_of(stories: Stories, judged: Sequence[Story]) -> Stories:
    """Gives stories that were read again the judgements and the former ids that they had."""
    by_id = {story.ids[0]: story for story in judged}

    def carried(story: Story) -> Story:
        if not (held := by_id.get(story.ids[0])):
            return story
        same = held.headline == story.headline
        return story._replace(ids=held.ids, judgements=held.judgements if same else {}, untold=held.untold * same)

    return tuple(map(carried, stories))


def _joined(held: Story, new: Story) -> Story:
    """Of two texts with one time, the one that is new to the story is the revision."""
    first = new if new.seconds < held.seconds else held
    revised = new.last > held.last or (new.last == held.last and new.keys[0] not in held.keys)
    latest = new if revised else held
    text = latest.headline.text
    judged = held if held.headline.text == text else latest
    return Story(
        seconds=first.seconds,
        number=min(held.number, new.number),
        ids=tuple(dict.fromkeys([first.ids[0], *held.ids, *new.ids]))[:KEYS_KEPT],
        headline=Headline.model_construct(time=first.headline.time, text=text),
        worded=min(story.worded for story in (held, new) if story.headline.text == text),
        last=latest.last,
        keys=tuple(dict.fromkeys([*latest.keys, *held.keys, *new.keys]))[:KEYS_KEPT],
        judgements=judged.judgements,
        untold=judged.untold,
    )


def _digest(kind: str, text: str) -> str:
    return hashlib.sha256(f"{kind} {text}".encode(errors="replace")).hexdigest()[:16]
