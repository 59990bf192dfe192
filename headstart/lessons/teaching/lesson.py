"""Makes a lesson that is an adapter: trains it, then certifies and scores it through the engine that will serve it."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from headstart.engine.adapter import Adapter
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.engine.model.loader import Model
from headstart.engine.teaching import recipes, training
from headstart.engine.teaching.network import LabelledPrompt
from headstart.engine.teaching.training import Progress
from headstart.lessons.rules import history, scoring
from headstart.lessons.rules.certification import Trial
from headstart.lessons.rules.history import LabelledText, LabelledWindow
from headstart.lessons.rules.scoring import Labelled, Taught
from headstart.lessons.rules.splits import Split
from headstart.lessons.stored.lessons import Files, hashes
from headstart.schemas.calibration import Rule
from headstart.schemas.lessons import Lesson
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.answers import gate, rules
from headstart.sessions.answers.basis import question_id
from headstart.sessions.prompt import headline, wording
from headstart.sessions.prompt.branches import Branch, Tokens
from headstart.sessions.prompt.layout import Layout

CANDIDATE = "the lesson being made"
JOBS_AT_ONCE = 32
# The untaught model reads a longer prompt through every layer, so its baseline takes only so many rows.
MAX_UNTAUGHT = 200


class Task:
    """One question's examples as prompts, just as a session would put them."""

    def __init__(self, model: Model, profile: Profile, query: Question, *, with_symbols: bool) -> None:
        """A query with no question is the trend."""
        self.model, self.profile, self.query = model, profile, query
        self.choices = query.choices or profile.trend_choices
        self._layout = layout = Layout(model.tokenizer, profile)
        if query.about == "headline":
            self.recipe, scope = recipes.HEADLINE, layout.headline.key(model.fingerprint)
            self.cue = headline.CUE_WITH_SYMBOL if with_symbols else headline.CUE_WITHOUT
        else:
            self.recipe, scope = recipes.WINDOW, layout.calibration_key(model.fingerprint)
            self.cue = recipes.WINDOW_CUE
        self.key = f"{scope}-{question_id(query.about, query.question, self.choices)}"

    def prompt(self, example: Labelled) -> LabelledPrompt:
        if isinstance(example, LabelledWindow):
            trunk = self._layout.trunk(example.bars, example.headlines)
            return LabelledPrompt(trunk, self.model.tokenizer.encode(self.cue), {len(trunk): example.label})
        layout = self._layout.headline
        return LabelledPrompt(
            (), layout.text(example.text) + layout.cue(self.cue, example.symbol or "the stock"), {0: example.label}
        )

    def training_prompt(self, example: Labelled, rule: Rule | None, draws: random.Random) -> LabelledPrompt:
        """A rule can label windows that never were. So it trains on prices of every size, and on each shorter start."""
        if not rule or not isinstance(example, LabelledWindow) or example.headlines:
            return self.prompt(example)
        bars = history.varied(example.bars, draws) if self.profile.bar_format != "ohlcv" else example.bars
        # A summary is of the whole window, so only without one is the start of a trunk a shorter window's trunk.
        counts = [len(bars)] if self.profile.summary else range(2, len(bars) + 1)
        labelled = ((count, rules.label(rule, bars[:count], self.profile)) for count in counts)
        labels = {len(self._layout.trunk(bars[:count])): label for count, label in labelled if label is not None}
        return (
            LabelledPrompt(self._layout.trunk(bars), self.invocation() or (), labels)
            if labels
            else self.prompt(example)
        )

    def untaught(self, example: Labelled) -> Branch:
        if isinstance(example, LabelledText):
            return self._layout.headline.untaught(example.text, example.symbol or "the stock", self.query)
        return self._layout.question(self.query) if self.query.question else self._layout.trend

    def text(self, example: Labelled) -> str:
        if isinstance(example, LabelledWindow):
            return wording.window_text(example.bars, example.headlines, self.profile)
        return scoring.text_of(example)

    def description(self) -> dict[str, Any]:
        """Gives the fields that say which question of which model a lesson is for."""
        question = {"about": self.query.about, "question": self.query.question or self.profile.trend_question}
        model = {"model": self.model.name, "model_fingerprint": self.model.fingerprint}
        return {"key": self.key, "choices": self.choices, "cue": self.cue, **question, **model}

    def invocation(self) -> Tokens | None:
        return self.model.tokenizer.encode(self.cue) if self.query.about == "window" else None


def teach(task: Task, split: Split[Any], risk: float, source: dict[str, Any], progress: Progress) -> Taught:
    """`source` has the lesson's fields that say where its labels came from."""
    model, draws = task.model, random.Random(0)
    rule = source["labels"] if source["labels"] in rules.FIGURES else None
    groups = [[task.training_prompt(each, rule, draws) for each in group] for group in split.train]
    longest = max(split.report + split.certify, key=lambda each: len(task.text(each)))
    Engine(model).check_fits(task.prompt(longest).trunk, [task.untaught(longest), Branch(task.prompt(longest).tokens)])
    files = training.train(model, groups, len(task.choices), task.recipe, progress).files(model.name, task.invocation())
    free_dropped_models()
    with progress("Certifying", len(split.certify) + len(split.report), "examples") as advance:
        certifying, _ = trials(task, files, split.certify, 0, advance)
        held_out, untaught = trials(task, files, split.report, MAX_UNTAUGHT, advance)
    fields, useful = scoring.findings(
        task.choices,
        split,
        [(split.trained_on, split.report)],
        scoring.Trials(certifying, held_out, untaught),
        risk,
        task.text,
        about=task.description()["about"],
        with_symbols="{symbol}" in task.cue,
    )
    first = split.report[0]
    lesson = Lesson(
        **task.description(),
        created=datetime.now(UTC),
        headlines=task.profile.headlines if isinstance(first, LabelledWindow) and first.headlines else None,
        files=hashes(files),
        **fields,
        **source,
    )
    return Taught(lesson, files, useful)


def trials(
    task: Task, files: Files, examples: Sequence[Labelled], untaught: int, advance: Any
) -> tuple[list[Trial], list[Trial]]:
    """Gives the stored lesson's answers, and the untaught model's to the first so many examples."""
    runner = task.model.runner
    adapter = Adapter.from_files(files, runner.pool.device)
    runner.add_adapter(CANDIDATE, adapter)
    found: tuple[list[Trial], list[Trial]] = [], []
    # Stepped on this thread, which has trained: a second team of OpenMP workers would halve the speed.
    engine = Engine(task.model)
    for start in range(0, len(examples), JOBS_AT_ONCE):
        jobs = []
        for number, example in enumerate(examples[start : start + JOBS_AT_ONCE], start):
            prompt = task.prompt(example)
            branches = [Branch(prompt.tokens, adapter=CANDIDATE)]
            branches += [task.untaught(example)] if number < untaught else []
            jobs.append((example, engine.submit(Job(prompt.trunk, branches, Priority.QUERY))))
        while engine.step():
            pass
        for example, job in jobs:
            for kind, reading in zip(found, job.readings, strict=False):
                verdict = gate.choose(task.choices, reading.result(0).scores)
                kind.append(Trial(verdict.answer, verdict.answer, task.choices[example.label], verdict.gap, True))
        advance(len(jobs))
    return found
