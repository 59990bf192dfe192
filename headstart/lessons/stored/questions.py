"""A tenant's registered questions in the store, and what their label queues keep there."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

from headstart.infra.store.base import Store
from headstart.lessons.rules.starters import first_examples
from headstart.lessons.stored.stored_files import readable
from headstart.schemas.base import parsed, restored
from headstart.schemas.errors import InvalidInput, LimitReached, NotFound
from headstart.schemas.lessons import Example, FeedRecord
from headstart.schemas.questions import MAX_QUESTIONS, Registration, StoredQuestion, Story
from headstart.schemas.records import Headline
from headstart.sessions.answers.basis import question_id, question_ids
from headstart.sessions.expressions.parser import parse
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state import stories

TABLE = "questions"
# These have a row for each question about headlines, by its `question_id`. So renaming one loses nothing.
RECORDS, PROGRESS, LABEL_CHANGES = "feed-records", "label-queues", "label-changes"
# And these are a table for each.
LABELS, SKIPS, POOL = "feedback:{}", "skipped:{}", "stories:{}"
MAX_LABELS = 20_000


def id_of(question: Registration) -> str:
    return question_id(question.about, question.question, question.choices or ())


async def registered(store: Store) -> dict[str, Registration]:
    """One that is damaged is left out, with a warning."""
    rows = await store.table(TABLE)
    return {
        name: each.registration for name in sorted(rows) for each in readable(StoredQuestion, {name: rows[name]}, ())
    }


async def named(store: Store, name: str) -> Registration:
    if (row := await store.row(TABLE, name)) is None:
        raise NotFound(f"there is no question {name!r}: register it, as with `headstart standing add '*'`")
    return restored(StoredQuestion, row, f"question {name!r}").registration


async def about_headlines(store: Store, name: str) -> Registration:
    if (question := await named(store, name)).about != "headline":
        raise InvalidInput(f"question {name!r} is not about headlines, so it has no stories to label")
    return question


async def register(store: Store, name: str, question: Registration) -> None:
    if question.expression:
        parse(question.expression)
    await store.enrol()
    others = await registered(store)
    before = others.pop(name, None)
    if question.about == "headline":
        alike = question_ids("headline", question.question or "", question.choices or ())
        if same := [other for other, each in others.items() if id_of(each) in alike]:
            raise InvalidInput(f"question: it is registered already, as {same[0]!r}")
    row = StoredQuestion(registration=question).model_dump_json(exclude_defaults=True)
    if await store.row(TABLE, name) is None and await store.count(TABLE) >= MAX_QUESTIONS:
        raise LimitReached(f"there can be {MAX_QUESTIONS} registered questions: remove one first")
    if first_examples(question):
        # Before any session has the question, so that no story gets an untaught guess.
        await store.swap(RECORDS, id_of(question), None, FeedRecord(preparing=True).model_dump_json())
    await store.put(TABLE, {name: row})
    if before and id_of(before) != id_of(question):
        await _forget_feed(store, id_of(before))


async def remove(store: Store, name: str) -> None:
    """Its labels stay, and so do its certificates, should it be registered again."""
    if (row := await store.row(TABLE, name)) is None:
        raise NotFound(f"there is no question {name!r}")
    await store.delete(TABLE, [name])
    if stored := parsed(StoredQuestion, row):
        await _forget_feed(store, id_of(stored.registration))


def records_in(rows: Mapping[str, str]) -> dict[str, FeedRecord]:
    return {key: each for key, row in rows.items() for each in readable(FeedRecord, {key: row}, ())}


def pooled(session_id: str, story: stories.Story) -> Story:
    return Story(text=story.headline.text, symbol=symbol_of(session_id), time=story.headline.time, story=story.ids[0])


def story_of(example: Example) -> Story:
    return Story(text=example.headlines[0].text, symbol=example.symbol, time=example.headlines[0].time)


async def keep_label(store: Store, question: str, key: str, example: Example) -> None:
    """The last label on an example counts."""
    table, row = LABELS.format(question), example.model_dump_json(exclude_none=True)
    if not await store.swap(table, key, None, row, MAX_LABELS):
        if await store.row(table, key) is None:
            raise LimitReached(f"a question can have {MAX_LABELS:,} labels, and this one has")
        await store.put(table, {key: row})
    await store.delete(SKIPS.format(question), [key])
    await _note_change(store, question)


async def label_story(store: Store, question: str, story: Story, label: str | None) -> datetime:
    """No label says that the user cannot judge it."""
    now = datetime.now(UTC)
    if label is not None:
        headline = Headline(time=story.time, text=story.text)
        example = Example(created=now, symbol=story.symbol, label=label, headlines=(headline,))
        await keep_label(store, question, story.key, example)
        return now
    skips = SKIPS.format(question)
    if not await store.swap(skips, story.key, None, "", MAX_LABELS) and await store.row(skips, story.key) is None:
        raise LimitReached(f"a question can have {MAX_LABELS:,} skipped stories, and this one has")
    await store.delete(LABELS.format(question), [story.key])
    await _note_change(store, question)
    return now


async def remove_label(store: Store, question: str, key: str) -> None:
    for table in (LABELS, SKIPS):
        await store.delete(table.format(question), [key])
    await _note_change(store, question)


async def _note_change(store: Store, question: str) -> None:
    await store.put(LABEL_CHANGES, {question: uuid.uuid4().hex})


async def _forget_feed(store: Store, question: str) -> None:
    await store.delete(RECORDS, [question])
    if keys := list(await store.table(POOL.format(question))):
        await store.delete(POOL.format(question), keys)
