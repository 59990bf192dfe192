"""The model that reads headlines for heads. It is frozen, and is loaded only as deep as they read it."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import transformers

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.files import folder_of
from headstart.engine.model.gap_noise import head_noise
from headstart.engine.model.loader import Model, best_device, load_model, name_or_default, refusing
from headstart.engine.start import engine_for
from headstart.infra.process.limits import memory_bytes
from headstart.infra.settings import ModelSettings
from headstart.lessons.rules import heads
from headstart.lessons.stored.states import States
from headstart.schemas.lessons import Lesson
from headstart.sessions.prompt.branches import Branch
from headstart.sessions.prompt.headline import HeadlineLayout, head_cue

log = logging.getLogger(__name__)

# Largest first, each with the memory in GiB that a machine needs to load it beside the model for bars.
DEFAULTS = {"HuggingFaceTB/SmolLM2-1.7B-Instruct": 7.5, "HuggingFaceTB/SmolLM2-360M-Instruct": 3.5}
DEPTH = 0.7
POOL_MB = 384
JOBS_AT_ONCE = 8

Told = tuple[str, str]
"""A story's text and its symbol."""


@dataclass(frozen=True)
class NewsModel:
    """If the model gives no hidden state, as on another server, a head reads its scores of the choices."""

    model: Model
    depth: int

    @classmethod
    def of(cls, model: Model) -> Self:
        """Has a model that is loaded whole read the news too."""
        return cls(model, _depth(len(model.runner.pool.keys)))

    @classmethod
    def load(cls, name: str, settings: ModelSettings) -> Self:
        """One layer more than is read makes its states those of the whole model, with no final norm."""
        with refusing(f"the news model {name!r}"):
            config = transformers.AutoConfig.from_pretrained(folder_of(name), trust_remote_code=False)
            depth = _depth(config.get_text_config().num_hidden_layers)
        own = ModelSettings(
            name, pool_mb=POOL_MB, general=settings.general, precision=settings.precision, layers=depth + 1
        )
        return cls(load_model(own), depth)

    def reader(self, question: str, choices: Sequence[str], *, with_symbols: bool = True) -> heads.Reader:
        cue = head_cue(choices, with_symbols=with_symbols)
        return heads.Reader(self.model.name, self.model.fingerprint, self.depth, question, tuple(choices), cue)

    def fits(self, lesson: Lesson) -> bool:
        head, runner = lesson.head, self.model.runner
        sized = head and head.depth <= self.depth and len(head.mean) == 4 * (runner.hidden_size or len(head.bias))
        return bool(sized) and lesson.model_fingerprint == self.model.fingerprint

    def noise(self, lesson: Lesson) -> float:
        """Gives how far a head's gap moves with the shape of its pass. In float32 that is too little to count."""
        runner = self.model.runner
        if not (head := lesson.head):
            return 0.0
        weight, scale = (np.frombuffer(each, "<f4") for each in (head.weight, head.scale))
        weight = weight.reshape(len(head.bias), -1) / scale
        if not runner.hidden_size:
            return runner.gap_noise * float(np.abs(weight[:, None] - weight).sum(axis=2).max()) / 2
        return 0.0 if runner.noisy_states is None else head_noise(runner.noisy_states, weight)

    def job(self, reader: heads.Reader, story: Told, priority: Priority, tenant: str = "") -> Job:
        """The question's tokens stay in the pool for the next story."""
        trunk = self._layout.head_trunk(reader.question, reader.choices)
        branch = self._layout.head_branch(*story, reader.cue, reader.depth)
        if not self.model.runner.hidden_size:
            branch = Branch(branch.tokens, tuple(self.model.tokenizer.encode(f" {each}") for each in reader.choices))
        pin = Pin((NewsModel, tenant, trunk), spare=True)
        return Job(trunk, [branch], priority, pin, namespace=f"{tenant}/", tenant=tenant)

    def read(
        self, reader: heads.Reader, stories: Sequence[Told], kept: States, advance: Callable[[int], object]
    ) -> list[heads.State]:
        """Steps an engine on the caller's thread. States are kept as they come, so a long run can resume."""
        keys = [reader.key(*story) for story in stories]
        known = kept.get(keys)
        unread = list({key: story for key, story in zip(keys, stories, strict=True) if key not in known}.items())
        advance(len(stories) - len(unread))
        engine = self._engine
        for start in range(0, len(unread), JOBS_AT_ONCE):
            some = unread[start : start + JOBS_AT_ONCE]
            jobs = {key: engine.submit(self.job(reader, story, Priority.QUERY)) for key, story in some}
            while engine.step():
                pass
            kept.put(read := {key: heads.state_of(job.done.result(0)[0]) for key, job in jobs.items()})
            known |= read
            advance(len(read))
        return [known[key] for key in keys]

    @cached_property
    def _engine(self) -> Engine:
        return engine_for(self.model)

    @cached_property
    def _layout(self) -> HeadlineLayout:
        return HeadlineLayout(self.model.tokenizer)


def separate_name(settings: ModelSettings) -> str | None:
    """Names the news model, or gives None if the model for bars reads the news too."""
    if settings.news_model:
        return None if settings.news_model == name_or_default(settings.model) else settings.news_model
    if settings.model or best_device().type != "cpu":
        return None
    memory, best = memory_gib(), next(iter(DEFAULTS))
    name = next((name for name, needed in DEFAULTS.items() if memory >= needed), None)
    if name != best:
        log.warning(
            "this machine has %.1f GiB of memory and %s needs %g, so %s reads the news, and is right less often. "
            "--news-model says otherwise",
            *(memory, best, DEFAULTS[best], name or name_or_default(None)),
        )
    return name


def memory_gib() -> float:
    """Goes by all the memory and not by what is free, so that a restart finds the model that its lessons are for."""
    return (memory_bytes() or math.inf) / 2**30


def _depth(layers: int) -> int:
    return max(1, min(layers - 1, round(DEPTH * layers)))
