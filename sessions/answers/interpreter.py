"""Puts questions to one model under one profile and its trust, and makes answers of its readings."""

from functools import lru_cache
from typing import NamedTuple

from headstart.schemas.answers import Answer, Path, PrePosition
from headstart.schemas.base import EPOCH, digest
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import WarmingUp
from headstart.schemas.lessons import FeedRecord, Lesson
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.answers import basis, covers, gate, precomputed, telling
from headstart.sessions.answers.basis import Trust
from headstart.sessions.answers.eligibility import is_trend_query
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import formula_of, formulas_of
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.prompt.layout import Layout, question_key
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint


class Asked(NamedTuple):
    """How to make an answer of the model's reading of one question."""

    choices: tuple[str, ...]
    source: Lesson | Calibration | None
    uncovered: str | None
    """Why none of its answers can be certified."""
    covered: covers.Covers | None = None
    """Those of a lesson about headlines."""
    sees_stories: bool = True


class Interpreter:
    def __init__(self, key: str, layout: Layout, trust: Trust) -> None:
        """`key` is the layout's calibration key, which also names the model."""
        self.key = key
        self.layout = layout
        self.trust = trust
        self.calibration = trust.calibrations.get(key)
        self._profile = profile = layout.profile
        self._token_text = lru_cache(64)(layout.decode)
        self._trend_id = basis.question_id("window", None, profile.trend_choices)
        self.trend_is_taught = self._trend_id in trust.lessons
        of_trend = trust.lessons.get(self._trend_id) or self.calibration
        self.trend_sees_stories = bool(of_trend and of_trend.headlines)
        """Unless it was fitted with them, the trend is read from bars alone, so news cannot cost it its certificate."""
        fitted = sorted(each.model_dump_json(exclude={"created", "model"}) for each in trust.calibrations.values())
        fitted += sorted(lesson.id for lesson in trust.lessons.values())
        fitted += sorted(record.lesson.id for record in trust.feeds.values() if record.lesson)
        self.fingerprint = digest(key, profile.model_dump_json(exclude_defaults=True), fitted)

    def is_trend(self, state: Checkpoint, query: Question) -> bool:
        return is_trend_query(query, state.id, self._profile.trend_choices, self._profile.trend_phrasings)

    def sees_stories(self, state: Checkpoint, query: Question) -> bool:
        return self.trend_sees_stories or not self.is_trend(state, query)

    def can_answer(self, state: Checkpoint, query: Question) -> bool:
        return len(state.bars) >= window.MIN_TREND_BARS or not self.is_trend(state, query)

    def choices(self, state: Checkpoint, query: Question) -> tuple[str, ...]:
        return self._profile.trend_choices if self.is_trend(state, query) else query.choices or ()

    def question_id(self, state: Checkpoint, query: Question) -> str:
        if self.is_trend(state, query):
            return self._trend_id
        ids = self._ids(state, query)
        return next((each for known in (self.trust.feeds, self.trust.lessons) for each in ids if each in known), ids[0])

    def lesson(self, state: Checkpoint, query: Question) -> Lesson | None:
        lessons = self.trust.lessons
        if (record := self.feed_record(state, query)) and record.lesson:
            return record.lesson
        return next(filter(None, map(lessons.get, self._ids(state, query))), None) if lessons else None

    def feed_record(self, state: Checkpoint, query: Question) -> FeedRecord | None:
        feeds = self.trust.feeds
        return feeds.get(self.question_id(state, query)) if feeds and query.about == "headline" else None

    def is_preparing(self, state: Checkpoint, query: Question) -> bool:
        """Says whether the question's first lesson is being made. An untaught guess meanwhile would stay for good."""
        return bool((record := self.feed_record(state, query)) and record.preparing)

    def source(self, state: Checkpoint, query: Question) -> Lesson | Calibration | None:
        """Gives what the question's answers are read by. A lesson comes before a calibration."""
        if (lesson := self.lesson(state, query)) or query.about == "headline":
            return lesson
        if self.is_trend(state, query):
            return self.calibration
        if not query.choices or self.trust.calibrations.keys() <= {self.key}:
            return None
        fitted = self.trust.calibrations.get(question_key(self.key, self.layout.question(query)))
        # A file that was edited can have a bias for too few choices, or for too many.
        return fitted if fitted and len(fitted.question.bias) == len(query.choices) - 1 else None

    def why_uncovered(self, state: Checkpoint, query: Question) -> str | None:
        """Says why none of a question's exact answers can be certified. An expression's rest on those that it reads."""
        if (formula := formula_of(query, state)) is None:
            return self._why_uncovered(state, query, self.source(state, query))
        for name in sorted(formulas_of(state).step_for(formula).model_inputs, key=str):
            reason = self.why_uncovered(state, Question() if name is None else state.standing[name])
            # The trend that an expression reads is the gate's, whenever that fires.
            if reason and (name, reason) != (None, basis.NOT_GATED):
                return f"It reads an answer of the model's. {reason}"
        return None

    def branch(self, state: Checkpoint, query: Question) -> Branch:
        """Gives the branch of a question about the window."""
        if not self.can_answer(state, query):
            raise WarmingUp(
                f"a trend needs {window.MIN_TREND_BARS} bars, and session {state.id!r} has {len(state.bars)}"
            )
        return self.prompt(state, query)

    def prompt(self, state: Checkpoint, query: Question) -> Branch:
        """Gives that branch, however few bars the session has."""
        if lesson := self.lesson(state, query):
            return self.layout.taught(lesson)
        return self.layout.trend if self.is_trend(state, query) else self.layout.question(query)

    def headline_branch(self, state: Checkpoint, query: Question, headline: Headline) -> Branch:
        """Gives the whole prompt of a question about a headline, unless its lesson is a head on the news model."""
        if lesson := self.lesson(state, query):
            return self.layout.headline.taught(headline.text, symbol_of(state.id), lesson)
        return self.layout.headline.untaught(headline.text, symbol_of(state.id), query)

    def answer(
        self, state: Checkpoint, query: Question, reading: Reading | None, path: Path, headline: Headline | None = None
    ) -> Answer:
        """Makes an answer of a reading, which is None where there is no headline to judge."""
        shared = telling.of_version(state, self.fingerprint, path)
        result = self.result(self.asked(state, query), state, reading) if reading else Result.no_data(basis.NO_HEADLINE)
        return telling.answer_of(shared if query.about == "window" else telling.of_headline(shared, headline), result)

    def asked(self, state: Checkpoint, query: Question) -> Asked:
        source = self.source(state, query)
        uncovered = self._why_uncovered(state, query, source)
        covered = self._covers(state, query, source)
        return Asked(self.choices(state, query), source, uncovered, covered, self.sees_stories(state, query))

    def result(self, asked: Asked, state: Checkpoint, reading: Reading, story: int | None = None) -> Result:
        """Makes a result of a reading, with its basis. `story` is the index of the one read, by default the newest."""
        choices, source, uncovered, covered, sees_stories = asked
        read_out = source.question if source and isinstance(source, Calibration) else None
        probabilities = None
        if choices:
            scores = reading.scores
            if source and isinstance(source, Lesson):
                scores = tuple(scores[source.choices.index(choice)] for choice in choices)
            text, gap, probabilities = gate.choose(choices, scores, read_out)
        else:
            text = self.text(reading.generated)
            gap = reading.raw_gap
        if uncovered or not source:
            return Result(text, None, "unverified", uncovered, None, gap, probabilities)
        trust = self.trust
        noise = trust.lesson_noise(source) if isinstance(source, Lesson) else gate.allowance(trust.gap_noise, read_out)
        if covered:
            latest = covers.latest_of(state, story)
            grounds = covers.grounds(covered[text], gap - noise, latest, strange=reading.strange)
        else:
            grounds = basis.grounds(source, self.trust, state, gap, noise, sees_stories=sees_stories, choice=text)
        return Result(text, gap=gap, probabilities=probabilities, **grounds)

    def pre_position(self, state: Checkpoint, reading: Reading) -> PrePosition:
        """Runs the gate on the header's reading, once, so that serving a query needs no scan of the vocabulary."""
        read_out = self.calibration.header if self.calibration else None
        certificate = self.calibration.certificate if self.calibration else None
        ready = gate.read(reading, self.layout.header, self._profile.trend_choices, read_out)
        withdrawn = self.trust.withdrawn.get(self.calibration.key) if self.calibration else None
        shut = withdrawn or gate.why_uncertified(certificate)
        threshold = gate.threshold(self._profile.gate, certificate)
        allowance = gate.allowance(self.trust.gap_noise, read_out)
        grounds = self._gate_grounds(state, ready, threshold, allowance)
        # Whoever sets 0 wants every answer.
        threshold += 0 if self._profile.gate.threshold == 0 else allowance
        # The gate's guess must not displace a lesson's answer.
        fired = not shut and ready.fires(threshold) and not (self.trend_is_taught and grounds["reason"])
        any_question = self._profile.gate.any_question
        return PrePosition(
            session=state.id,
            version=state.version,
            as_of=state.as_of or EPOCH,
            top_token=self.text((ready.top_token,)),
            raw_top_token=self.text((reading.top_logits[0][0],)),
            gap=ready.gap,
            raw_gap=reading.raw_gap,
            threshold=threshold,
            fired=fired,
            shut=shut,
            answer=ready.verdict.answer,
            probabilities=ready.verdict.probabilities,
            **grounds,
            certificate=certificate if certificate and certificate.threshold is not None else None,
            warnings=state.warnings,
            due=state.due,
            calibrated=self.calibration is not None,
            fingerprint=self.fingerprint,
            phrasings=self._profile.trend_phrasings,
            any_question=any_question,
            reserved=tuple(
                field
                for name in state.standing
                if any_question
                for field in precomputed.standing_fields(state.standing, name)
            ),
        )

    def text(self, tokens: Tokens) -> str:
        return (self._token_text(tokens) if len(tokens) == 1 else self.layout.decode(tokens)).strip()

    def _ids(self, state: Checkpoint, query: Question) -> list[str]:
        if self.is_trend(state, query):
            return [self._trend_id]
        return basis.question_ids(query.about, query.question or "", query.choices or ())

    def _covers(self, state: Checkpoint, query: Question, source: Lesson | Calibration | None) -> covers.Covers | None:
        if not (isinstance(source, Lesson) and source.about == "headline"):
            return None
        return covers.covers_of(source, self.feed_record(state, query), self.trust.withdrawn.get(source.key))

    def _why_uncovered(self, state: Checkpoint, query: Question, source: Lesson | Calibration | None) -> str | None:
        if not isinstance(source, Lesson) and self.is_trend(state, query):
            return (basis.why_uncovered(source, self.trust) or basis.NOT_GATED) if source else basis.UNCERTIFIED_TREND
        if covered := self._covers(state, query, source):
            return covers.why_none(covered)
        if source:
            return basis.why_uncovered(source, self.trust)
        if not query.choices:
            return basis.FREE_TEXT
        return basis.UNTAUGHT_HEADLINE if query.about == "headline" else basis.UNTAUGHT

    def _gate_grounds(
        self, state: Checkpoint, ready: gate.ReadyDistribution, threshold: float, allowance: float
    ) -> basis.Grounds:
        if not self.calibration:
            return basis.unverified(basis.UNCERTIFIED_TREND)
        certificate, sees = self.calibration.certificate, self.trend_sees_stories
        grounds = basis.grounds(self.calibration, self.trust, state, ready.gap, allowance, sees_stories=sees)
        if grounds["reason"] or not certificate:
            return grounds
        if threshold not in certificate.passed:
            return basis.unverified(basis.OTHER_THRESHOLD)
        return grounds if ready.fires(threshold + allowance) else basis.unverified(basis.NOT_FIRED)
