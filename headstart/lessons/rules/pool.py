"""A feed's stories with their labels, split at random into those that may teach and those held back for checking.

What teaches is picked for being hard. If the rest were then used to check, they would be easier than the feed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property, lru_cache

from headstart.lessons.rules.overlap import words_of
from headstart.lessons.rules.progress import Progress
from headstart.lessons.rules.starters import Labelled
from headstart.schemas.base import digest
from headstart.schemas.lessons import Likeness, Signs
from headstart.schemas.questions import Story
from headstart.sessions.answers import likeness

MAX_STORIES = 5000
# A story for every symbol would otherwise fill the pool.
SYMBOLS_OF_A_STORY = 4
TEACHING_SHARE = 0.25


class Pool:
    def __init__(
        self, stories: Mapping[str, Story], labels: Mapping[str, Labelled], skipped: Set[str], progress: Progress
    ) -> None:
        self.stories = stories
        self.labels = labels
        self.skipped = skipped
        self._progress = progress

    @cached_property
    def shuffled(self) -> list[Story]:
        salt = self._progress.salt
        return sorted(self.stories.values(), key=lambda story: _drawn(salt, story.key))

    @cached_property
    def by_time(self) -> list[Story]:
        return sorted(self.shuffled, key=lambda story: story.time)

    def is_open(self, key: str) -> bool:
        return key not in self.labels and key not in self.skipped

    def is_held_back(self, story: Story) -> bool:
        return words_of(story.text) in self._held

    def held_back(self) -> list[Story]:
        held = self._held
        return [story for story, words in self._with_words if words in held]

    def to_teach(self) -> list[Story]:
        held, taken = self._held, {*self._progress.asked, *self.labels, *self.skipped}
        return [story for story, words in self._with_words if words not in held and story.key not in taken]

    def to_check(self, lesson_id: str, order: Sequence[Story], used: Callable[[str], bool]) -> Iterator[Story]:
        """`used` takes a story's words. One that a lesson's check passed over can still check its other choices."""
        held, spent = self._held, self._progress.spent
        for story in order:
            if ((words := words_of(story.text)) in held or spent.get(words) == lesson_id) and not used(words):
                yield story

    def free_labels(self) -> list[Labelled]:
        """Leaves out the marks on stories that are held back. Users mark mistakes, which a check must still meet."""
        return [each for each in self.labels.values() if not self.is_held_back(each[0])]

    def release(self, stories: Iterable[Story], checked_by: str = "") -> None:
        for story in stories:
            self._progress.spent[words := words_of(story.text)] = checked_by
            self._held.discard(words)

    def forget_what_is_gone(self) -> None:
        known = {words for _, words in self._with_words}
        self._progress.spent = {words: by for words, by in self._progress.spent.items() if words in known}

    def is_like(self, reference: Likeness | None) -> bool | None:
        latest = [(story.text, story.symbol) for story in self.by_time[-likeness.WINDOW :]]
        return likeness.is_alike(reference, latest) if reference else None

    def has_fewer(self, signs: Signs) -> bool:
        return likeness.is_rarer(signs, [(story.text, None) for story in self.by_time[-likeness.LONG_WINDOW :]])

    def since_the_shift(self) -> list[Story]:
        """Goes back in time for as long as the stories are like the latest. One odd stretch does not end that."""
        told = [(story.text, story.symbol) for story in self.by_time]
        latest = likeness.likeness_of(told[-likeness.WINDOW :], with_symbols=True)
        start = end = max(0, len(told) - likeness.WINDOW)
        while end >= likeness.WINDOW and start - end <= likeness.WINDOW:
            end -= likeness.WINDOW
            start = end if likeness.is_alike(latest, told[end : end + likeness.WINDOW]) else start
        return self.by_time[start:]

    @cached_property
    def _with_words(self) -> list[tuple[Story, str]]:
        return [(story, words_of(story.text)) for story in self.shuffled]

    @cached_property
    def _held(self) -> set[str]:
        salt = self._progress.salt
        return {words for _, words in self._with_words if _drawn(salt, words) >= TEACHING_SHARE} - {
            *self._progress.spent
        }


def surplus(stories: Mapping[str, Story], needed: Set[str]) -> list[str]:
    """Names the stories to drop: the oldest past the limit, and the repeats of one text for many symbols."""
    seen: dict[str, int] = {}
    dropped, kept = [], 0
    for key, story in sorted(stories.items(), key=lambda each: (each[1].time, each[0]), reverse=True):
        words = words_of(story.text)
        seen[words] = seen.get(words, 0) + 1
        if key in needed or (seen[words] <= SYMBOLS_OF_A_STORY and kept < MAX_STORIES):
            kept += 1
        else:
            dropped.append(key)
    return dropped


@lru_cache(4 * MAX_STORIES)
def _drawn(salt: str, name: str) -> float:
    return int(digest(salt, name), 16) / 16**16
