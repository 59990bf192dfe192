"""Finds the calibrations and lessons that apply to this worker's model, and loads the lessons' adapters."""

import asyncio
import logging
from collections.abc import Iterable

from headstart.engine.adapter import Adapter
from headstart.infra import audits, calibrations, lessons
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import Lesson
from headstart.schemas.profile import Profile
from headstart.sessions.answers.basis import Trust, question_id
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.prompt.headline import HeadlineLayout
from headstart.sessions.prompt.layout import Layout
from headstart.worker.services import Services

log = logging.getLogger(__name__)


class TrustFinder:
    def __init__(self, services: Services) -> None:
        self._model, self._store = services.engine.model, services.store
        self._data_dir = services.settings.data_dir
        self._headline_key = HeadlineLayout(self._model.tokenizer).key(self._model.fingerprint)
        self._loaded: dict[str, tuple[Lesson, Adapter]] = {}
        self._ignored: set[str] = set()

    async def load_lessons(self) -> None:
        """Of two lessons for one question, the newer one that can be loaded counts."""
        listed = await lessons.listed(self._data_dir, self._store)
        self._loaded = {each.key: (each, adapter) for each in listed if (adapter := await self._adapter(each))}

    async def find(self, layout_keys: Iterable[str]) -> dict[str, Trust]:
        calibrated = await calibrations.newest(self._data_dir, self._store)
        withdrawn, found = await self._store.table(audits.WITHDRAWN), {}
        for layout_key in layout_keys:
            fitted = {key: each for key, each in calibrated.items() if key.startswith(layout_key)}
            taught = [each for key, each in self._loaded.items() if key.startswith((layout_key, self._headline_key))]
            sources: list[Calibration | Lesson] = [*fitted.values(), *(lesson for lesson, _ in taught)]
            found[layout_key] = Trust(
                fitted,
                {lesson.key.partition("-")[2]: lesson for lesson, _ in taught},
                {each.key: reason for each in sources if (reason := withdrawn.get(audits.key_of(each)))},
                [adapter for _, adapter in taught],
            )
        return found

    async def interpreter(self, profile: Profile) -> Interpreter:
        layout = Layout(self._model.tokenizer, profile)
        key = layout.calibration_key(self._model.fingerprint)
        return Interpreter(key, layout, (await self.find([key]))[key])

    async def _adapter(self, lesson: Lesson) -> Adapter | None:
        runner = self._model.runner
        try:
            if lesson.model_fingerprint != self._model.fingerprint:
                raise ValueError(f"it was taught to other weights or at another precision ({lesson.model})")
            if not (adapter := runner.adapters.get(lesson.id)):
                files = await lessons.files_of(lesson, self._data_dir, self._store)
                adapter = await asyncio.to_thread(Adapter.from_files, files, runner.pool.device)
                ids = tuple(question_id(lesson.about, asked, lesson.choices) for asked in (lesson.question, None))
                if not (lesson.key.endswith(ids) and lesson.cue and adapter.bias.shape == (len(lesson.choices),)):
                    raise ValueError("its description does not fit its key or its head")
                runner.add_adapter(lesson.id, adapter := runner.adapters.get(lesson.id, adapter))
                log.info("loaded lesson %s, for %r", lesson.id, lesson.question)
        except (ValueError, UnreadableState) as error:
            if lesson.id not in self._ignored:
                log.warning("ignoring lesson %s, for %r: %s", lesson.id, lesson.question, error)
            self._ignored.add(lesson.id)
            return None
        return adapter
