"""Which of a session's stories the model has yet to judge. It all follows from the checkpoint's `waiting`."""

from collections.abc import Iterator, Mapping, Sequence

from headstart.sessions.answers import basis
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.news import UNJUDGED, judged
from headstart.sessions.plan import NO_HEADLINE, Plan
from headstart.sessions.prompt.branches import Reading
from headstart.sessions.state import moments
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Place, Story, index_at

TOO_LONG = Result.no_data("The question and the headline are too long for the model: shorten the question.")
SAME_ANSWERS = 7

Read = tuple[Story, Mapping[str, Reading | None]]
"""A story, and the model's readings of it by name. None is for a prompt that was too long."""


def waiting_since(state: Checkpoint, plan: Plan, changed: Place | None = None, span: float = 0) -> Checkpoint:
    """Sets `waiting` to the first moment that needs a judgement.

    That is a changed moment, or the newest if a new question or lesson has yet to judge it, or the first story that
    came before its question and whose answer is counted over a `span` of time.
    """
    places = [place for place in (state.waiting, changed) if place and plan.on_headline]
    if state.stories and plan.unjudged(state.stories[-1]):
        places.append(moments.newest(state))
    if span and plan.on_headline:
        first = index_at(state.stories, (min(changed or moments.END, moments.newest(state))[0] - span, -1))
        for story in state.stories[first : first + 1]:
            places += {story.place for name, asked in plan.questions.items() if judged(story, name, asked) is UNJUDGED}
    waiting = min(places, default=None)
    return state if waiting == state.waiting else state.changed(waiting=waiting)


def waiting_records(state: Checkpoint) -> int:
    if not state.waiting:
        return 0
    passed = moments.bars_before(state, state.waiting) + index_at(state.stories, state.waiting)
    return len(state.bars) + len(state.stories) - passed


def owed(state: Checkpoint, plan: Plan) -> Iterator[tuple[Story, list[str]]]:
    """Lists the stories to judge, each with the questions. The newest comes first, since it is the current answer."""
    if state.waiting and (stories := state.stories):
        for index in (len(stories) - 1, *range(_first_read(state), len(stories) - 1)):
            if names := plan.unjudged(stories[index]):
                yield stories[index], names


def with_judgements(state: Checkpoint, plan: Plan, read: Sequence[Read]) -> Checkpoint:
    """Puts the model's readings on their stories, but for one that was revised or removed meanwhile."""
    if not read:
        return state
    # A withdrawal has the newest story judged again, so it always comes this way.
    stories = [_uncertified(each, plan) for each in state.stories] if plan.withdrawn else list(state.stories)
    for story, readings in read:
        if (index := _index_of(state, story)) is None:
            continue
        held = stories[index]
        judgements = {}
        for name in set(plan.unjudged(held)).intersection(readings):
            reading = readings[name]
            result = plan.interpreter.result(plan.asked(name), state, reading, index) if reading else TOO_LONG
            judgements[name] = plan.judgement(name, result)
        kept = {name: each for name, each in held.judgements.items() if name in plan.stamps}
        untold = tuple(name for name in plan.stamps if name in judgements or name in held.untold)
        stories[index] = held._replace(judgements=kept | judgements, untold=untold)
    return state.changed(stories=tuple(stories))


def passed(state: Checkpoint, plan: Plan) -> tuple[Checkpoint, list[Story]]:
    """Moves `waiting` on to the first story that is not judged. Also gives those that it passed and were untold."""
    assert state.waiting
    stories = state.stories
    waiting = None
    told = dict[int, Story]()
    for index in range(_first_read(state), len(stories)):
        if plan.unjudged(story := stories[index]):
            waiting = max(state.waiting, story.place)
            break
        if story.untold:
            told[index] = story
    if told:
        changed = list(stories)
        for index, story in told.items():
            told[index] = _owning_up(story, stories[max(0, index - SAME_ANSWERS) : index])
            changed[index] = told[index]._replace(untold=())
        stories = tuple(changed)
    return state.changed(stories=stories, waiting=waiting), list(told.values())


def current(state: Checkpoint, version: Checkpoint, plan: Plan) -> dict[str, Result]:
    """Gives the judgements that the session has by now of a version's newest story."""
    if not plan.on_headline or not version.stories:
        return dict.fromkeys(plan.on_headline, NO_HEADLINE)
    if (index := _index_of(state, version.stories[-1])) is None:
        return {}
    return {name: result for name in plan.on_headline if (result := plan.judged(state.stories[index], name))}


def _uncertified(story: Story, plan: Plan) -> Story:
    """Takes the certificate from a story's judgements where it has been withdrawn, so that no alert relies on it."""
    for name, each in story.judgements.items():
        if each.result.basis == "certified" and (why := plan.withdrawn.get((name, each.result.answer))):
            result = each.result._replace(basis="unverified", reason=why, risk_bound=None)
            story = story._replace(judgements={**story.judgements, name: each._replace(result=result)})
    return story


def _owning_up(story: Story, earlier: Sequence[Story]) -> Story:
    """Adds a warning where an untaught question has given one answer to all recent stories."""
    if len(earlier) < SAME_ANSWERS:
        return story
    judgements = dict(story.judgements)
    for name in story.untold:
        if (own := judgements.get(name)) and own.result.reason == basis.UNTAUGHT_HEADLINE:
            others = (each.judgements.get(name) for each in earlier)
            if all(each and (each.stamp, each.result.answer) == (own.stamp, own.result.answer) for each in others):
                judgements[name] = own._replace(result=own.result._replace(reason=basis.ONE_ANSWER))
    return story._replace(judgements=judgements)


def _first_read(state: Checkpoint) -> int:
    """Finds the story that the first waiting moment reads."""
    assert state.waiting
    index = index_at(state.stories, state.waiting)
    is_its_own = index < len(state.stories) and state.stories[index].place == state.waiting
    return index if is_its_own else max(0, index - 1)


def _index_of(state: Checkpoint, story: Story) -> int | None:
    index = index_at(state.stories, story.place)
    found = index < len(state.stories) and state.stories[index].place == story.place
    return index if found and state.stories[index].headline.text == story.headline.text else None
