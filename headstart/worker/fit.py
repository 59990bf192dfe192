"""Refuses a profile or standing queries that the model could not compute once the window is full."""

import asyncio
from itertools import cycle, islice

from headstart.engine.engine import Engine
from headstart.schemas.base import EPOCH
from headstart.schemas.errors import TooLong
from headstart.schemas.records import Bar
from headstart.sessions.expressions.formulas import headline_questions, window_questions
from headstart.sessions.prompt.layout import Layout
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint

# Their figures have all the digits that the prompt shows.
WIDE_BARS = (
    Bar(time=EPOCH, open=64250.11, high=64398.57, low=63987.43, close=64173.89, volume=48613270),
    Bar(time=EPOCH, open=64173.89, high=64271.39, low=63859.17, close=63947.23, volume=51279830),
)
LONG_HEADLINE = "1 " * 100


async def check_fits(state: Checkpoint, engine: Engine) -> None:
    """Takes a thread, since a long window and many questions are much to tokenize."""
    await asyncio.to_thread(_check_fits, state, engine)


def _check_fits(state: Checkpoint, engine: Engine) -> None:
    layout, longest = Layout(engine.model.tokenizer, state.profile), window.longest(state.profile)
    trunk = layout.trunk(list(islice(cycle(WIDE_BARS), longest)))
    try:
        engine.check_fits(trunk, [layout.trend, *map(layout.question, window_questions(state).values())])
    except TooLong as error:
        raise TooLong(f"with a full window of {longest} bars at prices such as {WIDE_BARS[0].open}, {error}") from None
    for query in headline_questions(state).values():
        engine.check_fits((), [layout.headline.untaught(LONG_HEADLINE, state.id, query)])
