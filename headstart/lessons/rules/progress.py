"""What is stored of one question's label queue. With the labels and the pool of stories, all else follows from it."""

import secrets
from typing import Literal

from pydantic import BaseModel, Field

from headstart.lessons.rules.trials import Trial, alpha_of
from headstart.schemas.lessons import Lesson, Likeness

FIRST_CHECK_AFTER = 120


class Round(BaseModel):
    """A frozen lesson, and the trials of its choices."""

    lesson_id: str
    lesson: Lesson | None = None
    """A lesson from a file is kept elsewhere."""
    likeness: Likeness
    trials: dict[str, Trial] = {}
    lost: bool = False
    """Whether the queue has already set out to replace it, after a withdrawal or a shift."""


class Progress(BaseModel):
    format: Literal[1] = 1
    salt: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Decides the random order of the stories, and which of them are held back for checking."""
    spent: dict[str, str] = {}
    """By its words, each story that is no longer held back: the lesson whose check came to it, if one did."""
    asked: list[str] = []
    """The items that were handed out and have no label yet, in order."""
    turn: int = 0
    guesses: dict[str, str] = {}
    """What the lesson of the time said about each random item, before it had the label."""
    teach_until: int = FIRST_CHECK_AFTER
    attempts: dict[str, int] = {}
    """By choice. They are never forgotten, since each has used some of the 5%."""
    failures: dict[str, int] = {}
    """By choice, since it last passed."""
    last_failure: str | None = None
    tried: str | None = None
    """The lesson from a file that has had its check."""
    refuted: dict[str, str] = {}
    """By choice, why that lesson's own certificate is withdrawn."""
    audits_for_marks: int = 0
    certified: Round | None = None
    candidate: Round | None = None

    def next_alpha(self, choice: str) -> float:
        return alpha_of(self.attempts.get(choice, 0) + 1)

    def begin(self, checked: Round, trial: Trial) -> None:
        checked.trials[trial.choice] = trial
        self.attempts[trial.choice] = self.attempts.get(trial.choice, 0) + 1

    def drop_candidate(self) -> None:
        drawn = {key for trial in self.candidate.trials.values() for key in trial.drawn} if self.candidate else ()
        self.asked = [key for key in self.asked if key not in drawn]
        self.candidate = None
