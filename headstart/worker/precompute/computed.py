"""Finds the standing answers of a version that need no pass of the model."""

import asyncio
from collections.abc import Mapping

from headstart.schemas.answers import Answer
from headstart.sessions.expressions import series
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.standing import NO_TREND_YET, answer_of, plan_of
from headstart.sessions.state.window import MIN_TREND_BARS
from headstart.worker.session import View

# A few milliseconds.
WORK_ON_THE_LOOP = 250_000


def note(view: View, answers: Mapping[str | None, Answer] | Mapping[str, Answer]) -> None:
    """Lets the view's expressions read these answers."""
    view.results.update({name: Result.of_answer(answer) for name, answer in answers.items()})


def known(view: View) -> dict[str | None, Result]:
    return view.results | ({None: NO_TREND_YET} if len(view.state.bars) < MIN_TREND_BARS else {})


async def derived(view: View) -> dict[str, Answer]:
    """Computes the standing expressions that are not noted yet, as far as all that they read is."""
    plan, inputs = plan_of(view.state), known(view)
    if not plan.can_derive(inputs):
        return {}
    bars = series.of_session(view.state)
    heavy = plan.work > WORK_ON_THE_LOOP
    results = await asyncio.to_thread(plan.derive, bars, inputs) if heavy else plan.derive(bars, inputs)
    return {name: answer_of(result, view.state, view.interpreter.fingerprint) for name, result in results.items()}


class Judgements:
    """The newest headline's answers. A new bar changes none of them, so the next commit can bring them along."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Answer]] = {}

    def keep(self, view: View, answers: Mapping[str, Answer]) -> None:
        self._kept = {name: each for name, each in self._kept.items() if name in view.state.standing}
        for name, answer in answers.items():
            if name not in self._kept or self._kept[name][1].version <= answer.version:
                self._kept[name] = _subject(view, name), answer

    def carried_to(self, view: View) -> dict[str, Answer]:
        """Gives those that still hold and that the view lacks, as answers of its version."""
        state, answers = view.state, {}
        version = {"version": state.version, "latest_version": state.version, "as_of": state.as_of}
        for name, query in state.standing.items():
            if query.about != "headline" or name in view.results:
                continue
            if view.headline is None:
                answers[name] = view.interpreter.answer(state, query, None, "standing")
            elif name in self._kept and self._kept[name][0] == _subject(view, name):
                answers[name] = self._kept[name][1].model_copy(update=version)
        return answers


def _subject(view: View, name: str) -> object:
    return view.interpreter, view.state.standing[name], view.headline
