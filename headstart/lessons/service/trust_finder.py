"""Finds the calibrations and lessons that apply to this worker's model, and loads the lessons' adapters."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from headstart.chat.rules import judging
from headstart.engine.adapter import Adapter
from headstart.engine.model.gap_noise import head_noise
from headstart.engine.model.loader import Model
from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.lessons.stored import audits, calibrations, lessons, model_names, questions
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import FeedRecord, Lesson
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.questions import Registration
from headstart.sessions.answers.basis import Trust, question_id, question_ids
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.prompt.headline import HeadlineLayout
from headstart.sessions.prompt.layout import Layout
from headstart.sessions.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

# A lesson that could not be loaded is tried again as soon as its folder changes, and otherwise this often.
RETRY_SECONDS = 60
PROFILES_KEPT = 256


@dataclass(frozen=True)
class Sources:
    """All that there is to trust a model by, at one moment."""

    calibrations: Mapping[str, Calibration]
    lessons: list[tuple[Lesson, Adapter | None]]
    withdrawn: Mapping[str, str]
    feeds: Mapping[str, FeedRecord]
    registered: Mapping[str, Registration]


class NewsSide(Protocol):
    """The news model, which may have yet to load."""

    def may_read(self, lesson: Lesson) -> bool: ...

    def noise(self, lesson: Lesson) -> float: ...


class TrustFinder:
    def __init__(self, model: Model, store: Store, data_dir: Path, news: NewsSide) -> None:
        self._model = model
        self._store = store
        self._data_dir = data_dir
        self._news = news
        self._names = [self._model.fingerprint]
        """The model's fingerprints. Answers name it by the first."""
        self._headline_keys: tuple[str, ...] = ()
        self._keys = lru_cache(PROFILES_KEPT)(self._layout_keys)
        self._loaded: list[tuple[Lesson, Adapter | None]] = []
        self._noise_of: WeakKeyDictionary[Adapter, float] = WeakKeyDictionary()
        self._failed: dict[str, tuple[object, float]] = {}
        self._sources = Sources({}, [], {}, {}, {})
        self._look = SharedCalls(self._read_sources)
        self._interpreters: WeakValueDictionary[Profile, Interpreter] = WeakValueDictionary()

    async def start(self) -> None:
        current, former = self._model.fingerprint, self._model.format_1_fingerprint
        if await model_names.claim(current, former, self._data_dir, self._store):
            # An upgrade alone does not change the fingerprint in answers, which clients may have kept.
            self._names = [former, current] if await self._store.was_upgraded() else [current, former]
        self._headline_keys = tuple(map(HeadlineLayout(self._model.tokenizer).key, self._names))
        await self.load_lessons()
        await self.look()

    async def load_lessons(self) -> None:
        """Of two lessons for one question, the newer one that can be loaded counts."""
        listed = await lessons.listed(self._data_dir, self._store, self._store.tenant)
        self._failed = {each.id: self._failed[each.id] for each in listed if each.id in self._failed}
        loaded: dict[str, tuple[Lesson, Adapter | None]] = {}
        for each in listed:
            adapter = None if each.head else await self._adapter(each)
            if adapter or (each.head and (each.about == "draft" or self._reads(each))):
                loaded[each.key] = each, adapter
        self._loaded = sorted(loaded.values(), key=lambda pair: pair[0].created)

    async def look(self) -> Sources:
        """Reads the calibrations and the withdrawals again. `interpreter` goes by what this last found."""
        return await self._look(None)

    def trust(self, sources: Sources, profile: Profile) -> Trust:
        """What is stored under any of the model's names is listed under the first. The newest of each counts."""
        keys = self._keys(profile)
        every = calibrations.shipped(), *sorted(sources.calibrations.values(), key=lambda each: each.created)
        ours = (each for each in every if each.key.startswith(keys) and _fits(each, profile))
        fitted = {keys[0] + each.key[len(keys[0]) :]: each for each in ours}
        taught = [
            (lesson, adapter)
            for lesson, adapter in sources.lessons
            if (lesson.head and lesson.about == "headline") or lesson.key.startswith(keys + self._headline_keys)
        ]
        used: list[Calibration | Lesson] = [*fitted.values(), *(by_question := _by_question(taught)).values()]
        withdrawn = {each.key: reason for each in used if (reason := audits.withdrawal(each, sources.withdrawn))}
        adapters = [adapter for _, adapter in taught]
        return Trust(fitted, by_question, withdrawn, adapters, self._model.runner.gap_noise, sources.feeds, self._noise)

    @property
    def registered(self) -> Mapping[str, Registration]:
        return self._sources.registered

    def registered_for(self, state: Checkpoint) -> dict[str, StandingQuery]:
        return {name: each.query for name, each in self.registered.items() if each.is_for(state.id, state.templates)}

    def from_file(self, question: Registration) -> Lesson | None:
        """Gives the lesson that `teach` made for a question about headlines."""
        found = _by_question([pair for pair in self._loaded if pair[0].about == "headline"])
        ids = question_ids("headline", question.question or "", question.choices or ())
        return next(filter(None, map(found.get, ids)), None)

    def withdrawal(self, lesson: Lesson | None) -> str | None:
        return audits.withdrawal(lesson, self._sources.withdrawn) if lesson else None

    def draft_judge(self) -> Lesson | None:
        key = judging.lesson_key(self._model.fingerprint)
        found = next((lesson for lesson, _ in self._loaded if lesson.key == key), None)
        return found and found.model_copy(update={"withdrawn": self.withdrawal(found)})

    def interpreter(self, profile: Profile) -> Interpreter:
        """Sessions with one profile share one, for as long as their lessons and calibrations stay the same."""
        trust, held = self.trust(self._sources, profile), self._interpreters.get(profile)
        if not held or held.trust != trust:
            held = Interpreter(self._keys(profile)[0], Layout(self._model.tokenizer, profile), trust)
            self._interpreters[profile] = held
        return held

    async def _read_sources(self, _: None) -> Sources:
        calibrated = await calibrations.newest(self._data_dir, self._store, self._store.tenant)
        withdrawn = await self._store.table(audits.WITHDRAWN)
        # A record is written before its question, so it is read after.
        registered = await questions.registered(self._store)
        feeds = {}
        for key, record in questions.records_in(
            await self._store.table(questions.RECORDS) if registered else {}
        ).items():
            if key in map(questions.id_of, registered.values()) and (not record.lesson or self._reads(record.lesson)):
                feeds[key] = record
        self._sources = Sources(calibrated, self._loaded, withdrawn, feeds, registered)
        return self._sources

    def _noise(self, lesson: Lesson) -> float:
        if lesson.head:
            return self._news.noise(lesson)
        runner = self._model.runner
        if runner.noisy_states is None or not (adapter := runner.adapters.get(lesson.id)):
            return 0.0
        if adapter not in self._noise_of:
            self._noise_of[adapter] = head_noise(runner.noisy_states, adapter.weight)
        return self._noise_of[adapter]

    def _reads(self, lesson: Lesson) -> bool:
        if not (reads := self._news.may_read(lesson)):
            warn_once(f"ignoring lesson {lesson.id}, for {lesson.question!r}: it needs the news model {lesson.model}")
        return reads

    def _layout_keys(self, profile: Profile) -> tuple[str, ...]:
        return tuple(map(Layout(self._model.tokenizer, profile).calibration_key, self._names))

    async def _adapter(self, lesson: Lesson) -> Adapter | None:
        if adapter := self._model.runner.adapters.get(lesson.id):
            return adapter if lesson.model_fingerprint in self._names else None
        stamp, failed = lessons.stamp(lesson, self._data_dir, self._store.tenant), self._failed.get(lesson.id)
        if failed and failed[0] == stamp and clock.now() < failed[1]:
            return None
        try:
            return await self._load(lesson)
        except (ValueError, UnreadableState) as error:
            if not failed:
                log.warning("ignoring lesson %s, for %r: %s", lesson.id, lesson.question, error)
            self._failed[lesson.id] = stamp, clock.now() + RETRY_SECONDS
            return None

    async def _load(self, lesson: Lesson) -> Adapter:
        runner = self._model.runner
        if lesson.model_fingerprint not in self._names:
            raise ValueError(f"it was taught to other weights, another tokenizer or another precision ({lesson.model})")
        files = await lessons.files_of(lesson, self._data_dir, self._store, self._store.tenant)
        adapter = await asyncio.to_thread(Adapter.from_files, files, runner.pool.device)
        ids = tuple(question_id(lesson.about, asked, lesson.choices) for asked in (lesson.question, None))
        if not (lesson.key.endswith(ids) and lesson.cue and adapter.bias.shape == (len(lesson.choices),)):
            raise ValueError("its description does not fit its key or its head")
        runner.add_adapter(lesson.id, adapter := runner.adapters.get(lesson.id, adapter))
        log.info("loaded lesson %s, for %r", lesson.id, lesson.question)
        return adapter


def _by_question(taught: list[tuple[Lesson, Adapter | None]]) -> dict[str, Lesson]:
    return {lesson.question_id: lesson for lesson, _ in taught}


def _fits(calibration: Calibration, profile: Profile) -> bool:
    """The trend's read-outs must be of the size of its choices. Another question's choices are not known here."""
    sizes = {len(read_out.bias) + 1 for read_out in (calibration.question, calibration.header) if read_out}
    if "-" in calibration.key or sizes == {len(profile.trend_choices)}:
        return True
    warn_once(f"ignoring calibration {calibration.key}: its read-out is not for {len(profile.trend_choices)} choices")
    return False
