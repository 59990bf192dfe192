"""Makes a lesson: trains it, then certifies and scores it through the engine that will serve it."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from scipy.stats import binom
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from headstart.engine.adapter import Adapter
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.engine.model.loader import Model
from headstart.engine.teaching import recipes, training
from headstart.engine.teaching.network import LabelledPrompt
from headstart.engine.teaching.training import Progress
from headstart.lessons.rules import certification, history, overlap
from headstart.lessons.rules.certification import Trial
from headstart.lessons.rules.history import LabelledText, LabelledWindow
from headstart.lessons.rules.splits import Split
from headstart.lessons.stored.lessons import Files, hashes
from headstart.schemas.calibration import Rule
from headstart.schemas.lessons import ClassScore, Lesson, Mistake, Report, Share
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
MISTAKES_SHOWN = 8

Labelled = LabelledText | LabelledWindow


@dataclass(frozen=True)
class Taught:
    lesson: Lesson
    files: Files
    beats_commonest_class: bool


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
        return f"{example.text} (for {example.symbol})" if example.symbol else example.text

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
    certificate = certification.certify(held_out, certifying, risk, certification.FINE_THRESHOLDS)
    commonest = task.choices[Counter(each.label for each in split.trained_on).most_common(1)[0][0]]
    first, used = split.report[0], [*split.trained_on, *split.certify]
    lesson = Lesson(
        **task.description(),
        created=datetime.now(UTC),
        headlines=task.profile.headlines if isinstance(first, LabelledWindow) and first.headlines else None,
        certificate=certificate,
        report=_report(task, split, held_out, untaught, commonest, certificate.threshold),
        text_sample=overlap.sample_of(each.text for each in used if isinstance(each, LabelledText)),
        taught_until=max((each.bars[-1].time for each in used if isinstance(each, LabelledWindow)), default=None),
        files=hashes(files),
        **source,
    )
    return Taught(lesson, files, beats(held_out, commonest))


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


def beats(held_out: Sequence[Trial], commonest: str) -> bool:
    """A sign test on the rows where only one of the two is right, so that luck alone seldom passes."""
    wins = sum(each.answer == each.label != commonest for each in held_out)
    losses = sum(each.answer != each.label == commonest for each in held_out)
    return bool(binom.cdf(losses, wins + losses, 0.5) <= 1 - certification.CONFIDENCE)


def share_right(found: Sequence[Trial]) -> Share:
    return Share(count=sum(each.answer == each.label for each in found), of=len(found))


def certified(found: Sequence[Trial], threshold: float | None) -> tuple[Share, Share]:
    """Gives the share of answers that clear the threshold, and the share of those that are wrong."""
    served = [] if threshold is None else certification.accepted(found, threshold)
    return Share(count=len(served), of=len(found)), Share(count=len(served) - share_right(served).count, of=len(served))


def word_counts(text_of: Callable[[Any], str], train: Sequence[Labelled], test: Sequence[Labelled]) -> Share:
    """Scores logistic regression on the TF-IDF of words and pairs of words."""
    counts = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"[+-]|\w+")
    fitted = make_pipeline(counts, LogisticRegression(C=10, max_iter=1000))
    fitted.fit(list(map(text_of, train)), [each.label for each in train])
    guesses = fitted.predict(list(map(text_of, test)))
    return Share(count=sum(int(guess) == each.label for guess, each in zip(guesses, test, strict=True)), of=len(test))


def _report(
    task: Task, split: Split[Any], held_out: list[Trial], untaught: list[Trial], commonest: str, threshold: float | None
) -> Report:
    wrong = [pair for pair in zip(held_out, split.report, strict=True) if pair[0].answer != pair[0].label]
    coverage, errors = certified(held_out, threshold)
    return Report(
        trained_on=len(split.trained_on),
        from_feedback=split.from_feedback,
        duplicates=split.duplicates,
        right=share_right(held_out),
        classes={
            choice: ClassScore(
                precision=share_right([each for each in held_out if each.answer == choice]),
                recall=share_right([each for each in held_out if each.label == choice]),
            )
            for choice in task.choices
        },
        certified=coverage,
        certified_wrong=errors,
        commonest_class=Share(count=sum(each.label == commonest for each in held_out), of=len(held_out)),
        word_counts=word_counts(task.text, split.trained_on, split.report),
        untaught=share_right(untaught),
        mistakes=tuple(
            Mistake(example=_named(task, example), label=trial.label, answer=trial.answer, gap=trial.gap)
            for trial, example in sorted(wrong, key=lambda pair: -pair[0].gap)[:MISTAKES_SHOWN]
        ),
    )


def _named(task: Task, example: Labelled) -> str:
    if isinstance(example, LabelledWindow):
        return f"{example.bars[-1].symbol}, up to {example.bars[-1].time.isoformat()}"
    return task.text(example)
