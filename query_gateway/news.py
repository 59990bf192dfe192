"""Lists the stories of all sessions together, newest first, with their judgements and labels."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

from headstart.infra.store.base import Store
from headstart.infra.store.snapshot import Snapshot
from headstart.lessons.stored import questions
from headstart.schemas.base import digest, parsed
from headstart.schemas.lessons import Example
from headstart.schemas.queries import StandingQuery
from headstart.schemas.sessions import Judged, NewsFilter, NewsPage, SessionStory, StoryInfo
from headstart.sessions.answers.basis import question_ids
from headstart.sessions.expressions.formulas import headline_questions
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Story, question_digest

Rank = tuple[float, int, str]
"""A story's time and number, and a digest of its session."""


class _Found(NamedTuple):
    rank: Rank
    story: SessionStory
    asked: dict[str, StandingQuery]


async def page(store: Store, wanted: NewsFilter) -> NewsPage:
    """Reads whole only the sessions whose newest story is new enough to be on the page."""
    newest = []
    async for snapshot in store.snapshots([wanted.session] if wanted.session else await store.sessions()):
        if headline := snapshot.checkpoint_or_blank.headline:
            newest.append((headline.time.timestamp(), snapshot.session))
    found: list[_Found] = []
    for seconds, session in sorted(newest, reverse=True):
        oldest = found[-1].rank[0] if len(found) > wanted.limit else wanted.since.timestamp() if wanted.since else -inf
        if seconds < oldest:
            break
        found += await asyncio.to_thread(_matches, await store.snapshot(session, whole=True), wanted, oldest)
        found = sorted(found, key=lambda each: each.rank, reverse=True)[: wanted.limit + 1]
    await _add_labels(store, shown := found[: wanted.limit])
    following = next(("{:.6f}_{}_{}".format(*each.rank) for each in found[wanted.limit :]), None)
    return NewsPage(stories=[each.story for each in shown], next=following)


def judged(state: Checkpoint, stories: Iterable[Story]) -> Iterator[StoryInfo]:
    """Leaves out the judgements of questions that have been removed or reworded since."""
    asked = {name: question_digest(query) for name, query in headline_questions(state).items()}
    for story in stories:
        held = {name: each.result for name, each in story.judgements.items() if each.question == asked.get(name)}
        answers = {name: Judged(**result._asdict()) for name, result in held.items()}
        yield StoryInfo(id=story.ids[0], time=story.headline.time, text=story.headline.text, answers=answers)


def _matches(snapshot: Snapshot, wanted: NewsFilter, oldest: float) -> list[_Found]:
    state, session, words = snapshot.checkpoint_or_blank, digest(snapshot.session), wanted.text.strip().casefold()
    last: Rank = (wanted.until.timestamp() if wanted.until else inf, state.next_story, session)
    if wanted.next:
        seconds, number, its_session = wanted.next.split("_")
        last = min(last, (float(seconds), int(number), its_session))
    stories = [
        story
        for story in reversed(state.stories)
        if oldest <= story.seconds and (*story.place, session) <= last and words in story.headline.text.casefold()
    ]
    asked, found = headline_questions(state), []
    # Any change of a lesson has the newest story judged again, so its stamps are those in force.
    stamps = {name: each.stamp for story in state.stories for name, each in story.judgements.items()}
    fitting = (pair for pair in zip(stories, judged(state, stories), strict=True) if _fits(pair[1], wanted))
    for story, info in islice(fitting, wanted.limit + 1):
        waiting = len(info.answers) < len(asked) and state.waiting is not None and story.place >= state.waiting
        outdated = [name for name in info.answers if story.judgements[name].stamp != stamps[name]]
        label_id = questions.pooled(state.id, story).key
        shown = SessionStory(**dict(info), session=state.id, waiting=waiting, outdated=outdated, label_id=label_id)
        found.append(_Found((*story.place, session), shown, asked))
    return found


def _fits(story: StoryInfo, wanted: NewsFilter) -> bool:
    return not (wanted.name or wanted.answer or wanted.basis) or any(
        wanted.name in (None, name) and wanted.answer in (None, each.answer) and wanted.basis in (None, each.basis)
        for name, each in story.answers.items()
    )


async def _add_labels(store: Store, found: list[_Found]) -> None:
    """A question's labels may be kept under its wording with another mark at the end."""
    tables: dict[StandingQuery, list[str]] = {}
    for _, story, asked in found:
        for name, query in asked.items():
            if query not in tables:
                ids = question_ids("headline", query.question or "", query.choices or ())
                tables[query] = [table for table in map(questions.LABELS.format, ids) if await store.count(table)][:1]
            for table in tables[query]:
                if example := parsed(Example, await store.row(table, story.label_id)):
                    story.labels[name] = example.label
