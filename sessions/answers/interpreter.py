"""Puts questions to one model under one profile and calibration, and makes answers of its readings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headstart.schemas.answers import Answer, Path, PrePosition
from headstart.schemas.base import digest
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import WarmingUp
from headstart.schemas.queries import Question
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.answers import gate, precomputed
from headstart.sessions.answers.eligibility import is_trend_query
from headstart.sessions.labels import rules
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.layout import Layout, question_key
from headstart.sessions.state import window


@dataclass(frozen=True)
class Trust:
    """All that is known of how far a model can be trusted with one prompt."""

    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    failed_audit: str | None = None


class Interpreter:
    def __init__(self, key: str, layout: Layout, trust: Trust) -> None:
        """`key` is the layout's calibration key, which also names the model."""
        self.key, self.layout, self.trust = key, layout, trust
        self.calibration = trust.calibrations.get(key)
        self._profile = profile = layout.profile
        fitted = sorted(each.model_dump_json(exclude={"created", "model"}) for each in trust.calibrations.values())
        self.fingerprint = digest(key, profile.model_dump_json(exclude_defaults=True), fitted)

    def is_trend(self, state: Checkpoint, query: Question) -> bool:
        return is_trend_query(query, state.id, self._profile.trend_choices, self._profile.trend_phrasings)

    def can_answer(self, state: Checkpoint, query: Question) -> bool:
        return len(state.bars) >= window.MIN_TREND_BARS or not self.is_trend(state, query)

    def branch(self, state: Checkpoint, query: Question) -> Branch:
        if not self.can_answer(state, query):
            raise WarmingUp(
                f"a trend needs {window.MIN_TREND_BARS} bars, and session {state.id!r} has {len(state.bars)}"
            )
        return self.layout.trend if self.is_trend(state, query) else self.layout.question(query)

    def answer(self, state: Checkpoint, query: Question, reading: Reading, path: Path) -> Answer:
        verdict = risk_bound = None
        if self.is_trend(state, query):
            read_out = self.calibration.question if self.calibration else None
            verdict = gate.choose(self._profile.trend_choices, reading.scores, read_out)
        elif query.choices:
            calibration = self.trust.calibrations.get(question_key(self.key, self.layout.question(query)))
            verdict = gate.choose(query.choices, reading.scores, calibration.question if calibration else None)
            certificate = calibration.certificate if calibration else None
            if certificate and certificate.threshold is not None and verdict.gap > certificate.threshold:
                risk_bound = self._risk_bound(state, calibration)
        return Answer(
            session=state.id,
            answer=verdict.answer if verdict else self.text(reading.generated),
            path=path,
            version=state.version,
            latest_version=state.version,
            as_of=state.as_of,
            gap=verdict.gap if verdict else reading.raw_gap,
            probabilities=verdict.probabilities if verdict else None,
            risk_bound=risk_bound,
            fingerprint=self.fingerprint,
        )

    def pre_position(self, state: Checkpoint, reading: Reading) -> PrePosition:
        """The gate runs here, once, so that serving a query needs no scan of the vocabulary."""
        read_out = self.calibration.header if self.calibration else None
        certificate = self.calibration.certificate if self.calibration else None
        ready = gate.read(reading, self.layout.header, self._profile.trend_choices, read_out)
        shut = self.trust.failed_audit or gate.why_uncertified(certificate)
        threshold = gate.threshold(self._profile.gate, certificate)
        fired = not shut and ready.fires(threshold)
        certified = fired and certificate is not None and threshold in certificate.passed
        any_question = self._profile.gate.any_question
        return PrePosition(
            session=state.id,
            version=state.version,
            as_of=state.bars[-1].time,
            top_token=self.text((ready.top_token,)),
            raw_top_token=self.text((reading.top_logits[0][0],)),
            gap=ready.gap,
            raw_gap=reading.raw_gap,
            threshold=threshold,
            fired=fired,
            shut=shut,
            answer=ready.verdict.answer,
            probabilities=ready.verdict.probabilities,
            risk_bound=self._risk_bound(state, self.calibration) if certified else None,
            certificate=certificate if certificate and certificate.threshold is not None else None,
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
        return self.layout.decode(tokens).strip()

    def _risk_bound(self, state: Checkpoint, calibration: Calibration | None) -> float | None:
        """A certificate is earned on full windows of one kind that have a right answer, and says nothing of others."""
        if not calibration or not calibration.certificate or len(state.bars) < self._profile.window:
            return None
        with_headlines = window.headlines_beside(window.visible(state), state)
        if calibration.headlines != (self._profile.headlines if with_headlines else None):
            return None
        if calibration.labels != "file" and rules.label(calibration.labels, state.bars, self._profile) is None:
            return None
        return calibration.certificate.risk
