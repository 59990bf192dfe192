"""Simulates the label queue on feeds where no certificate would be true, and counts how often it gives one anyway."""

import random
from datetime import timedelta

import numpy as np

from headstart.bench import Tables
from headstart.bench.quality.news import Desk
from headstart.lessons.rules import heads, trials
from headstart.lessons.rules.certification import Rate
from headstart.lessons.rules.learner import Learner
from headstart.lessons.rules.starters import Labelled, ready
from headstart.schemas.base import EPOCH
from headstart.schemas.questions import Registration, Story

CHOICES = "good", "bad"
READER = heads.Reader("invented", "invented", 1, "Good news?", CHOICES, "For the stock, this news is")
WORDS = ["profit", "sales", "orders", "rise", "fall", "bank", "plant", "deal", "outlook", "shares", "quarter", "costs"]
ATTEMPTS = 8


def invented_feed(learner: Learner, count: int, wrong: float, seed: int, first: int = 0) -> list[Labelled]:
    """A state's first number gives the label, but for a share that is `wrong` however far out it lies."""
    draws, feed = random.Random(seed), []
    for number in range(first, first + count):
        text = f"{' '.join(draws.choices(WORDS, k=5))} {number}"
        story = Story(text=text, symbol="ACME", time=EPOCH + timedelta(minutes=number))
        learner.states[story.key] = state = np.array([draws.gauss() for _ in range(4)], np.float16)
        feed.append((story, CHOICES[bool(state[0] > 0) != (draws.random() < wrong)]))
    return feed


def desk_for(risk: float, wrong: float, stories: int, seed: int) -> Desk:
    question = Registration(question=READER.question, choices=CHOICES, about="headline", risk=risk, certify=("bad",))
    learner = Learner(READER)
    learner.states = {story.key: np.array([0, 0, 0, 30], np.float16) for story, _ in ready("not_news")}
    return Desk(question, learner, invented_feed(learner, stories, wrong, seed), seed)


def whole_loop(risk: float, wrong: float, seed: int, labels: int = 700) -> tuple[bool, int]:
    """The user labels until `bad` is certified, however often it fails. Gives whether it was, and the attempts."""
    desk = desk_for(risk, wrong, 2 * labels, seed)
    course = desk.label(labels, until=lambda course: "bad" in course.record().bounds, at_once=25)
    return "bad" in course.record().bounds, desk.progress.attempts.get("bad", 0)


def attempts_alone(risk: float, wrong: float, draws: random.Random) -> bool:
    """Tries one trial after another, each on new labels, and stops at the first that passes."""
    for attempt in range(1, ATTEMPTS + 1):
        trial = trials.Trial(choice="bad", threshold=0, risk=risk, alpha=trials.alpha_of(attempt), coverage=1)
        errors = (draws.random() < wrong for _ in range(round(trials.MOST_ERRORS / risk)))
        if trials.outcome(trial, errors).state in ("passed", "withdrawn"):
            return True
    return False


def simulate(risk: float, runs: int) -> Tables:
    draws, rows = random.Random(0), []
    for wrong in (risk, 0.3 * risk):
        loops = [whole_loop(risk, wrong, seed) for seed in range(runs if wrong == risk else max(1, runs // 5))]
        alone = sum(attempts_alone(risk, wrong, draws) for _ in range(10 * runs if wrong == risk else runs))
        rows.append(
            {
                "truly wrong": f"{wrong:.1%}",
                "the whole loop certified": str(Rate(sum(passed for passed, _ in loops), len(loops))),
                "runs": len(loops),
                "attempts a run": round(sum(attempts for _, attempts in loops) / len(loops), 1),
                f"{ATTEMPTS} attempts alone certified": str(Rate(alone, 10 * runs if wrong == risk else runs)),
            }
        )
    return {f"At a risk of {risk:.0%}, with 95% intervals": rows}
