"""Puts questions to one model under one profile and calibration, and makes answers of its readings."""

from headstart.schemas.answers import Answer, Path, PrePosition
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import WarmingUp
from headstart.schemas.queries import Question
from headstart.schemas.sessions import Checkpoint
from headstart.sessions import gate
from headstart.sessions.branches import Branch, Reading, Tokens
from headstart.sessions.eligibility import is_trend_query
from headstart.sessions.prompt import Layout, digest
from headstart.sessions.window import MIN_TREND_BARS


def calibration_key(model_fingerprint: str, layout: Layout) -> str:
    return digest(model_fingerprint, layout.fingerprint())


class Interpreter:
    def __init__(self, model_fingerprint: str, layout: Layout, calibration: Calibration | None) -> None:
        self.layout = layout
        self.calibration = calibration
        self.calibration_key = calibration_key(model_fingerprint, layout)
        self._profile = layout.profile
        fitted = calibration and calibration.model_dump_json(exclude={"created", "model"})
        self.fingerprint = digest(self.calibration_key, self._profile.model_dump_json(), fitted)

    def can_answer(self, state: Checkpoint, query: Question) -> bool:
        return len(state.bars) >= MIN_TREND_BARS or not self._is_trend(state, query)

    def branch(self, state: Checkpoint, query: Question) -> Branch:
        if not self.can_answer(state, query):
            raise WarmingUp(
                f"a trend needs {MIN_TREND_BARS} bars, and session {state.id!r} has {len(state.bars)}"
            )
        return self.layout.trend if self._is_trend(state, query) else self.layout.question(query)

    def answer(self, state: Checkpoint, query: Question, reading: Reading, path: Path) -> Answer:
        verdict = None
        if self._is_trend(state, query):
            read_out = self.calibration.question if self.calibration else None
            verdict = gate.choose(self._profile.trend_choices, reading.scores, read_out)
        elif query.choices:
            verdict = gate.choose(query.choices, reading.scores)
        return Answer(
            session=state.id,
            answer=verdict.answer if verdict else self.text(reading.generated),
            path=path,
            version=state.version,
            latest_version=state.version,
            as_of=state.as_of,
            gap=verdict.gap if verdict else reading.raw_gap,
            probabilities=verdict.probabilities if verdict else None,
            fingerprint=self.fingerprint,
        )

    def pre_position(self, state: Checkpoint, ready: Reading) -> PrePosition:
        """The gate runs here, once, so that serving a query needs no scan of the vocabulary."""
        read_out = self.calibration.header if self.calibration else None
        threshold = self._profile.gate.threshold
        decision = gate.decide(ready, self.layout.header, self._profile.trend_choices, read_out, threshold)
        return PrePosition(
            session=state.id,
            version=state.version,
            as_of=state.bars[-1].time,
            top_token=self.text((decision.top_token,)),
            raw_top_token=self.text((ready.top_logits[0][0],)),
            gap=decision.gap,
            raw_gap=ready.raw_gap,
            threshold=threshold,
            fired=decision.fired,
            answer=decision.verdict.answer,
            probabilities=decision.verdict.probabilities,
            calibrated=self.calibration is not None,
            fingerprint=self.fingerprint,
        )

    def text(self, tokens: Tokens) -> str:
        return self.layout.decode(tokens).strip()

    def _is_trend(self, state: Checkpoint, query: Question) -> bool:
        return is_trend_query(query, state.id, self._profile.trend_choices)
