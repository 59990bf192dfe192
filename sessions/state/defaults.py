"""Gives a session its subscriptions' profile and standing queries. What was set on the session itself stays."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from headstart.schemas.patches import differences
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.sessions import MAX_STANDING, Own, SessionDefaults
from headstart.sessions.state.checkpoint import Checkpoint

# Registered questions come as a subscription's do, under a name that no subscription can have.
REGISTERED = " registered"


def own_of(state: Checkpoint) -> Own:
    """Takes for the session's own all that no subscription of it gives."""
    given = list(state.templates.values())
    names = (name for name, query in state.standing.items() if all(each.standing.get(name) != query for each in given))
    profiles = [each.profile for each in given if each.profile] or [Profile()]
    fields = [set(_changes(profile, state.profile)) for profile in profiles]
    return Own(standing=frozenset(names), profile=frozenset(set.intersection(*fields)))


def apply_defaults(state: Checkpoint, subscription: str, new: SessionDefaults) -> Checkpoint:
    """Applies what has changed in a subscription since the session last heard of it."""
    if (old := state.templates.get(subscription)) == new:
        return state
    old = old or SessionDefaults()
    templates = {**state.templates, subscription: new}
    profile = _profile(state.profile, state.own, _changes(old.profile or Profile(), new.profile or Profile()))
    standing = _standing(state.standing, state.own, old, new, list(templates.values()))
    return state.changed(profile=profile, standing=standing, templates=templates)


def with_registered(state: Checkpoint, questions: Mapping[str, StandingQuery]) -> Checkpoint:
    if not questions and REGISTERED not in state.templates:
        return state
    state = apply_defaults(state, REGISTERED, SessionDefaults(standing=dict(questions)))
    return state if questions else state.changed(templates={name: state.templates[name] for name in feeders(state)})


def feeders(state: Checkpoint) -> list[str]:
    """Names the subscriptions that have fed the session."""
    return [name for name in state.templates if name != REGISTERED]


def _changes(before: Profile, after: Profile) -> dict[str, Any]:
    return {path: value for path, _, value in differences(before.model_dump(), after.model_dump())}


def _profile(held: Profile, own: Own, changes: dict[str, Any]) -> Profile:
    fields = held.model_dump()
    for path, value in changes.items():
        if path not in own.profile:
            group, _, name = path.rpartition(".")
            (fields[group] if group else fields)[name] = value
    try:
        return Profile.model_validate(fields)
    except ValidationError:
        return held  # the change contradicts one of the session's own fields


def _standing(
    held: Mapping[str, StandingQuery],
    own: Own,
    old: SessionDefaults,
    new: SessionDefaults,
    given: list[SessionDefaults],
) -> dict[str, StandingQuery]:
    standing = dict(held)
    for name in (old.standing.keys() - new.standing.keys() - own.standing) & held.keys():
        del standing[name]
        if others := [other.standing[name] for other in given if name in other.standing]:
            standing[name] = others[-1]
    for name, query in new.standing.items():
        fits = name in standing or len(standing) < MAX_STANDING
        if fits and name not in own.standing and old.standing.get(name) != query:
            standing[name] = query
    return standing
