"""The examples that a question begins with: a ready set that a language model wrote and labelled, and typed ones."""

from functools import cache
from pathlib import Path
from typing import Literal

from headstart.schemas.base import EPOCH
from headstart.schemas.questions import READY, Registration, Starter, Story
from headstart.sessions.prompt.headline import NO_SYMBOL

Labelled = tuple[Story, str]

FEWEST_TO_TELL_NEWS = 30


def first_examples(question: Registration) -> list[Labelled]:
    typed = [(_story(text, ""), choice) for choice, texts in question.examples.items() for text in texts]
    return [*(ready(question.starts_from) if question.starts_from else ()), *typed]


@cache
def ready(name: Starter | Literal["not_news"]) -> tuple[Labelled, ...]:
    lines = Path(__file__).with_name(f"{name}.tsv").read_text(encoding="utf-8").splitlines()[2:]
    return tuple((_story(text, symbol), label) for text, symbol, label in (line.split("\t") for line in lines))


def not_news(examples: int) -> list[Story]:
    """Gives texts that show a head what news is not. One with few examples is spared the wait for them."""
    return [story for story, _ in ready("not_news")] if examples >= FEWEST_TO_TELL_NEWS else []


def is_ready(story: Story) -> bool:
    return story.time == EPOCH and story.key in _ready_keys()


@cache
def _ready_keys() -> set[str]:
    return {story.key for name in READY for story, _ in ready(name)}


def _story(text: str, symbol: str) -> Story:
    return Story(text=text, symbol=symbol or NO_SYMBOL, time=EPOCH)
