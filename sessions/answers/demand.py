"""What is asked of one session, and so which work is worth doing ahead. Times are seconds on any steady clock."""

import math
from collections import deque
from dataclasses import dataclass

from headstart.schemas.profile import Speculation
from headstart.schemas.queries import DEFAULT_MAX_TOKENS, Question
from headstart.schemas.workers import Usage

HALF_LIFE_SECONDS = 60
# Longer than a minute bar, so that a session which is asked once a bar counts.
LATELY_SECONDS = 120
# Each ask adds 1. The distance between the two keeps a question from flickering in and out.
PROMOTE_AT = 2.5
DEMOTE_BELOW = 0.5
QUESTIONS_TRACKED = 128
# A gateway's report of a hit can arrive some versions later.
VERSIONS_TRACKED = 256


@dataclass
class _Interest:
    question: Question
    heat: float
    at: float
    hot: bool = False

    def heat_at(self, now: float) -> float:
        return float(self.heat * 0.5 ** ((now - self.at) / HALF_LIFE_SECONDS))


class Demand:
    def __init__(self, now: float) -> None:
        self._began = now
        self._wanted_at = -math.inf
        self._interests: dict[str, _Interest] = {}
        self._unconsumed: deque[int] = deque(maxlen=VERSIONS_TRACKED)
        self._pre_positions = self._consumed = 0

    def pre_positioned(self, version: int) -> None:
        self._pre_positions += 1
        self._unconsumed.append(version)

    def consume(self, version: int) -> bool:
        """Gives True the first time that a version's pre-position is used."""
        if version not in self._unconsumed:
            return False
        self._unconsumed.remove(version)
        self._consumed += 1
        return True

    def wanted(self, now: float) -> None:
        self._wanted_at = now

    def paused(self, policy: Speculation, now: float) -> bool:
        return policy.pause_after_s is not None and now - max(self._began, self._wanted_at) > policy.pause_after_s

    def asked_lately(self, now: float) -> bool:
        return now - self._wanted_at < LATELY_SECONDS

    def asked(self, field: str, question: Question, now: float) -> None:
        """Counts a question that nothing computed ahead could answer. Long answers cost too much to promote."""
        if not question.choices and (question.max_tokens or 0) > DEFAULT_MAX_TOKENS:
            return
        if field not in self._interests and len(self._interests) >= QUESTIONS_TRACKED:
            del self._interests[min(self._interests, key=lambda key: self._interests[key].heat_at(now))]
        self._interests.setdefault(field, _Interest(question, 0, now))
        self.asked_again(field, 1, now)

    def asked_again(self, field: str, count: int, now: float) -> None:
        if interest := self._interests.get(field):
            cooled = interest.heat_at(now)
            interest.heat = cooled + count
            interest.at = now
            interest.hot = interest.heat >= PROMOTE_AT or (interest.hot and cooled >= DEMOTE_BELOW)

    def promoted(self, policy: Speculation, now: float) -> dict[str, Question]:
        """The hottest questions, within the budget."""
        heats = {field: interest.heat_at(now) for field, interest in self._interests.items() if interest.hot}
        warm = sorted((field for field in heats if heats[field] >= DEMOTE_BELOW), key=lambda field: -heats[field])
        return {field: self._interests[field].question for field in warm[: policy.promoted]}

    def usage(self, policy: Speculation, now: float) -> Usage:
        hit_rate = self._consumed / self._pre_positions if self._pre_positions else None
        return Usage(
            pre_positions=self._pre_positions,
            consumed=self._consumed,
            hit_rate=hit_rate,
            wasted=None if hit_rate is None else 1 - hit_rate,
            paused=self.paused(policy, now),
            promoted=[question.question for question in self.promoted(policy, now).values()],
        )
