"""Runs one question's course on the store: it reads what has changed, takes a step, and writes what follows.

All that matters is stored, and a step is written only if the progress is still as it was read. So any worker may
take one. What is held here only spares reading and computing things again.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from headstart.engine.jobs import Job, Priority
from headstart.engine.model.files import download_of
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import abandon
from headstart.lessons.rules import checks, overlap, pool
from headstart.lessons.rules.course import Course, Unread
from headstart.lessons.rules.items import fill, to_read_ahead
from headstart.lessons.rules.learner import Learner
from headstart.lessons.rules.progress import Progress
from headstart.lessons.rules.starters import Labelled
from headstart.lessons.rules.status import status_of
from headstart.lessons.rules.trials import Outcome
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.lessons.stored import questions
from headstart.schemas.base import EPOCH, parsed, restored
from headstart.schemas.errors import HeadstartError, InvalidInput, Unavailable
from headstart.schemas.lessons import Example, FeedRecord, Lesson, Share
from headstart.schemas.questions import Item, Queue, Registration, Sample, Status, Story
from headstart.sessions.prompt.headline import NO_SYMBOL, HeadlineLayout
from headstart.worker.services import Services

log = logging.getLogger(__name__)

T = TypeVar("T")

# A request for items waits so long for the model. It then gets none, and a status that says why.
WAIT_SECONDS = 45
LOOK_AGAIN_SECONDS = 0.5
READ_AT_ONCE = 8
# The model reads ahead for so long after a request for items. The states are then dropped from memory.
ACTIVE_SECONDS = 900
# Every session answers again when its lesson changes, so a head that has only a few more labels waits a little.
FEW_LABELS, QUIET_SECONDS = 10, 10
FEWEST_ROWS = 30


class Step(NamedTuple):
    queue: Queue
    unread: Unread | None
    """What it had to wait for."""


class Tutor:
    def __init__(
        self, key: str, services: Services, trust: TrustFinder, publish: Callable[[], Awaitable[None]]
    ) -> None:
        """`key` is the question's id. `publish` has this worker's sessions take up a new record."""
        self._key = key
        self._services = services
        self._store = services.store
        self._trust = trust
        self._publish = publish
        self._lock = asyncio.Lock()
        self._learner: Learner | None = None
        self._stories: dict[str, Story] = {}
        self._labels: dict[str, tuple[str, Labelled]] = {}
        self._skipped: set[str] = set()
        self._stamp: object = object()
        self._labelled_at = -math.inf
        self._asked_at = -math.inf
        self._settled: object = None
        self._reading: asyncio.Task[None] | None = None
        self._wanted: Unread | None = None
        self._failure: str | None = None
        self._waiting = 0
        """Requests that wait for the model. What they need is read before anything is read ahead."""

    async def consult(self, question: Registration, alerted: Sequence[str], items: int) -> Queue:
        """With no `items`, it gives the status at once."""
        if items:
            self._asked_at = clock.now()
        step = await self._step(question, alerted, items)
        with self._counted(), suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while items and step.queue.status.stage != "failed" and (step.unread or not self._learner):
                    await self._wait_for_the_model(step.unread)
                    step = await asyncio.shield(self._step(question, alerted, items))
        return step.queue

    async def keep_up(self, question: Registration, alerted: Sequence[str]) -> None:
        """Takes a step if anything has changed, so that marks and new stories count with nobody at the queue."""
        now, from_file = clock.now(), self._trust.from_file(question)
        stored = (
            await self._store.row(questions.LABEL_CHANGES, self._key),
            await self._store.count(questions.POOL.format(self._key)),
            await self._store.row(questions.RECORDS, self._key),
        )
        quiet, active = now - self._labelled_at > QUIET_SECONDS, now - self._asked_at < ACTIVE_SECONDS
        situation = question, from_file and from_file.id, stored, quiet, active
        has_read = self._wanted and (not self._reading or self._reading.done())
        if situation != self._settled or has_read or not self._learner:
            await self._step(question, alerted, 0)
            self._settled = situation
            async with self._lock:
                if self._learner and quiet and not (active or self._wanted or self._waiting):
                    self._learner.forget(keep=self._labels.keys())

    async def certify(self, question: Registration, alerted: Sequence[str], sample: Sample) -> Queue:
        """Waits for as long as the model takes to read the rows."""
        found: dict[str, Outcome] = {}
        left_out = 0

        def check(course: Course) -> None:
            nonlocal left_out
            if not (lesson := course.answering()):
                raise InvalidInput("this question has no lesson to certify: teach it, or label some stories first")
            rows = _rows_of(sample, lesson, course)
            left_out = len(sample.rows) - len(rows)
            found.update(checks.take_sample(course, lesson, rows))

        with self._counted():
            while (step := await self._step(question, alerted, 0, check)).unread or not found:
                if step.queue.status.stage == "failed":
                    raise Unavailable(step.queue.status.message)
                await self._wait_for_the_model(step.unread)
        said = [_of_sample(choice, each) for choice, each in found.items()]
        said += [f"{left_out} rows were left out, as repeats or as having taught the lesson."] * bool(left_out)
        step.queue.status.message = " ".join([*said, step.queue.status.message])
        return step.queue

    def close(self) -> None:
        if self._reading:
            abandon(self._reading)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def _step(
        self,
        question: Registration,
        alerted: Sequence[str],
        items: int,
        more: Callable[[Course], None] | None = None,
    ) -> Step:
        async with self._lock:
            while True:
                before = await self._store.row(questions.PROGRESS, self._key)
                record = parsed(FeedRecord, await self._store.row(questions.RECORDS, self._key)) or FeedRecord()
                if not (learner := self._learner_for(question, record)):
                    return Step(Queue(items=[], status=await self._without_a_model(record)), None)
                await self._read_changes(question, before)
                progress = _progress(before)
                labels = {key: labelled for key, (_, labelled) in self._labels.items()}
                stories = pool.Pool(self._stories, labels, self._skipped, progress)
                course = Course(question, progress, stories, learner, self._trust.from_file(question), alerted)
                unread, fitted = await _uninterrupted(partial(self._advance, course, items, more))
                after = progress.model_dump_json()
                if after == before or await self._store.swap(questions.PROGRESS, self._key, before, after):
                    break
            record = await self._write_record(course, record, fitted=fitted)
            self._keep_reading()
            status = status_of(course, record, self._trust.withdrawal(course.from_file))
            if unread:
                status.stage = "failed" if self._failure else "preparing" if record.preparing else status.stage
                status.reading = 0 if self._failure else len(unread.stories)
                waiting = self._failure or f"The model has {status.reading} stories to read before the next step."
                status.message = waiting if record.preparing else f"{status.message} {waiting}"
            elif not (items or more) and self._waiting and self._wanted:
                status.reading = len(course.unread(self._wanted.stories, self._wanted.lesson, pool.MAX_STORIES))
            chosen = [] if unread and not fitted else [self._stories[key] for key in progress.asked[:items]]
            listed = [Item(id=each.key, text=each.text, symbol=each.symbol, time=each.time) for each in chosen]
            return Step(Queue(items=listed, status=status), unread)

    def _advance(self, course: Course, items: int, more: Callable[[Course], None] | None) -> tuple[Unread | None, bool]:
        """Gives what it had to wait for, and whether it got as far as the newest head."""
        fitted = False
        try:
            course.settle()
            fitted = True
            if more:
                more(course)
            if items:
                fill(course, items)
            if items or more or not self._waiting:
                self._wanted = to_read_ahead(course) if clock.now() - self._asked_at < ACTIVE_SECONDS else None
        except Unread as unread:
            self._wanted = unread
            return unread, fitted
        return None, fitted

    def _learner_for(self, question: Registration, record: FeedRecord) -> Learner | None:
        if not (news := self._services.news.loaded):
            return None
        reader = news.reader(question.question or "", question.choices or ())
        if not self._learner or self._learner.reader != reader:
            self._learner, self._stamp = Learner(reader), object()
        if record.lesson:
            self._learner.remember(record.lesson)
        return self._learner

    async def _without_a_model(self, record: FeedRecord) -> Status:
        news = self._services.news
        if not (failure := news.failure):
            if bytes_ := download_of(news.name):
                download = Share(count=bytes_[0], of=bytes_[1])
                message = f"Downloading {news.name}: {download.rate:.0%} of {download.of / 10**9:.1f} GB."
                return Status(stage="preparing", message=message, download=download)
            return Status(stage="preparing", message=f"Loading {news.name}.")
        if record.preparing:
            await self._put(FeedRecord())
        return Status(stage="failed", message=f"The news model is missing: {failure}.")

    async def _read_changes(self, question: Registration, progress: str | None) -> None:
        store, key = self._store, self._key
        if (stamp := await store.row(questions.LABEL_CHANGES, key)) != self._stamp:
            rows = await store.table(questions.LABELS.format(key))
            self._labels = await asyncio.to_thread(_labels_in, rows, self._labels, question.choices or ())
            self._skipped = set(await store.table(questions.SKIPS.format(key))) - rows.keys()
            self._stamp, self._labelled_at = stamp, clock.now()
        if await store.count(table := questions.POOL.format(key)) != len(self._stories):
            rows = await store.table(table)
            self._stories = await asyncio.to_thread(_stories_in, rows, self._stories, set(_progress(progress).asked))
            if dropped := list(rows.keys() - self._stories.keys()):
                await store.delete(table, dropped)

    async def _write_record(self, course: Course, held: FeedRecord, *, fitted: bool) -> FeedRecord:
        """Until the newest head is fitted, and while labels are still coming, the last one goes on answering."""
        last, newest, reader = held.lesson, course.newest, self._learner and self._learner.reader
        if last and reader and last.model_fingerprint == reader.fingerprint:
            few = newest and abs(newest.report.trained_on - last.report.trained_on) < FEW_LABELS
            if not fitted or (few and clock.now() - self._labelled_at <= QUIET_SECONDS):
                course.newest = last
        record = course.record()
        if self._failure and record.preparing:
            record = FeedRecord()
        if record.model_dump_json() != held.model_dump_json():
            await self._put(record)
        return record

    async def _put(self, record: FeedRecord) -> None:
        await self._store.put(questions.RECORDS, {self._key: record.model_dump_json()})
        await self._publish()

    def _keep_reading(self) -> None:
        if self._wanted and (not self._reading or self._reading.done()):
            self._reading = asyncio.create_task(self._read())

    async def _wait_for_the_model(self, unread: Unread | None) -> None:
        """A step that was taken meanwhile may have wanted other stories, so it asks for its own again."""
        self._wanted = unread or self._wanted
        self._keep_reading()
        if self._reading and not self._reading.done():
            await asyncio.wait([self._reading])
        await asyncio.sleep(LOOK_AGAIN_SECONDS if self._failure or not self._learner else 0)

    async def _read(self) -> None:
        """Reads what was wanted last, a few stories at a time."""
        try:
            while (wanted := self._wanted) and (learner := self._learner):
                unread = (story for story in wanted.stories if not learner.has_read(story, wanted.lesson))
                if not (some := [story for story, _ in zip(unread, range(READ_AT_ONCE), strict=False)]):
                    break
                await self._read_some(learner, wanted.lesson, some)
            self._failure = None
        except HeadstartError as error:
            if str(error) not in (self._failure or ""):
                log.error("cannot read the stories of a label queue: %s", error)
            self._failure = f"The model cannot read this question's stories: {error}."

    async def _read_some(self, learner: Learner, lesson: Lesson | None, stories: Sequence[Story]) -> None:
        services, tenant = self._services, self._store.tenant
        keys, told = [story.key for story in stories], [(story.text, story.symbol) for story in stories]
        if not lesson or lesson.labels == "queue":
            states = await services.news.states(learner.reader, told, tenant, Priority.REFRESH)
            async with self._lock:
                learner.states.update(zip(keys, states, strict=True))
            return
        if lesson.head:
            readings = await services.news.judge(lesson, told, tenant, Priority.REFRESH)
        else:
            layout = HeadlineLayout(services.engine.model.tokenizer)
            readings = [
                (await services.read(Job((), [layout.taught(*each, lesson)], Priority.QUERY)))[0] for each in told
            ]
        async with self._lock:
            learner.readings.setdefault(lesson.id, {}).update(zip(keys, readings, strict=True))


async def _uninterrupted(work: Callable[[], T]) -> T:
    """The lock must be held until the thread has let go of the learner, even if the request is given up."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    finally:
        await asyncio.wait([working])


def _progress(row: str | None) -> Progress:
    """A damaged one is an error, since starting again would forget the attempts that were made."""
    return Progress() if row is None else restored(Progress, row, "this question's label queue")


def _labels_in(
    rows: Mapping[str, str], known: Mapping[str, tuple[str, Labelled]], choices: Sequence[str]
) -> dict[str, tuple[str, Labelled]]:
    found = {}
    for key, row in rows.items():
        if key in known and known[key][0] == row:
            found[key] = known[key]
        elif (example := parsed(Example, row)) and example.headlines and example.label in choices:
            found[key] = row, (questions.story_of(example), example.label)
    return found


def _stories_in(rows: Mapping[str, str], known: Mapping[str, Story], needed: set[str]) -> dict[str, Story]:
    stories = {key: story for key, row in rows.items() if (story := known.get(key) or parsed(Story, row))}
    dropped = set(pool.surplus(stories, needed))
    return {key: story for key, story in stories.items() if key not in dropped and key == story.key}


def _rows_of(sample: Sample, lesson: Lesson, course: Course) -> list[Labelled]:
    """Keeps one row for each text, and none that trained the lesson."""
    symbols = {story.symbol for story in course.pool.stories.values()}
    only = symbols.pop() if len(symbols) == 1 else None if "{symbol}" in lesson.cue else NO_SYMBOL
    trained, rows = overlap.trained(lesson), dict[str, Labelled]()
    for number, row in enumerate(sample.rows):
        if row.label not in course.choices:
            raise InvalidInput(f"rows.{number}.label: must be one of {', '.join(course.choices)}")
        if not (symbol := row.symbol or only):
            raise InvalidInput(
                f"rows.{number}.symbol: the lesson judges a story for a symbol, so give each row its own"
            )
        if not trained(words := overlap.words_of(row.text)):
            rows.setdefault(words, (Story(text=row.text, symbol=symbol, time=EPOCH), row.label))
    if len(rows) < FEWEST_ROWS or overlap.may_have_trained(lesson, (row.text for row in sample.rows)):
        raise InvalidInput(
            f"rows: it takes at least {FEWEST_ROWS} different stories that did not teach the lesson, and hundreds to "
            "pass: label a new random sample of your feed"
        )
    return list(rows.values())


def _of_sample(choice: str, found: Outcome) -> str:
    if found.state == "passed":
        return f"{choice!r} passed: {found.wrong} of its {found.checked} surest answers were wrong."
    if found.state == "open":
        return f"{choice!r} was the answer only {found.checked} times, which is too few to check."
    return f"{choice!r} did not pass: {found.wrong} of its {found.checked} answers were wrong."
