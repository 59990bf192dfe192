"""Whether sessions fit the model and the pool once their windows are full."""

import asyncio
from itertools import cycle, islice

from headstart.engine.cache.room import Room
from headstart.engine.engine import Engine
from headstart.schemas.base import EPOCH
from headstart.schemas.errors import TooLong
from headstart.schemas.records import Bar
from headstart.sessions.expressions.formulas import headline_questions, window_questions
from headstart.sessions.prompt.layout import Layout
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.session import OwnedSession

# Their figures have all the digits that the prompt shows.
WIDE_BARS = (
    Bar(time=EPOCH, open=64250.11, high=64398.57, low=63987.43, close=64173.89, volume=48613270),
    Bar(time=EPOCH, open=64173.89, high=64271.39, low=63859.17, close=63947.23, volume=51279830),
)
USUAL_BAR = WIDE_BARS[0].model_copy(update={"close": 2506.85})
LONG_HEADLINE = "1 " * 100


def cells_of_symbol(layout: Layout, bar: Bar = USUAL_BAR) -> int:
    """Gives the cells that a symbol with such prices holds, on average between two hops."""
    line = len(layout.records([bar])) - len(layout.records(()))
    bars = window.longest(layout.profile)
    return line * (layout.profile.window + bars) // 2 + len(layout.summary(WIDE_BARS))


def count_in(room: Room, session: OwnedSession) -> None:
    """Counts a session's cells against the pool, unless it may pause and so is meant to lose them."""
    state = session.newest
    counts = state.bars and not session.ended and not state.profile.speculation.pause_after_s
    room.expect(session, cells_of_symbol(session.view.interpreter.layout, state.bars[-1]) if counts else 0)


async def check_fits(state: Checkpoint, engine: Engine) -> None:
    """Refuses a profile or standing queries that could not be computed. It tokenizes much, so it takes a thread."""
    await asyncio.to_thread(_check_fits, state, engine)


def _check_fits(state: Checkpoint, engine: Engine) -> None:
    layout = Layout(engine.model.tokenizer, state.profile)
    longest = window.longest(state.profile)
    trunk = layout.trunk(list(islice(cycle(WIDE_BARS), longest)))
    try:
        engine.check_fits(trunk, [layout.trend, *map(layout.question, window_questions(state).values())])
    except TooLong as error:
        raise TooLong(f"with a full window of {longest} bars at prices such as {WIDE_BARS[0].open}, {error}") from None
    for query in headline_questions(state).values():
        engine.check_fits((), [layout.headline.untaught(LONG_HEADLINE, state.id, query)])
