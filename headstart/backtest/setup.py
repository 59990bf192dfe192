"""What a back-test runs: a profile, standing queries, alerts and screens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from headstart.alerts.checks import rule_of
from headstart.alerts.rule import Rule
from headstart.infra.settings_files import read_config, read_profile, read_settings
from headstart.schemas.alerts import Alert
from headstart.schemas.base import validated
from headstart.schemas.config import Config
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question, StandingQuery
from headstart.schemas.screens import ScreenRequest
from headstart.schemas.sessions import SessionDefaults
from headstart.sessions.answers.eligibility import is_trend_query
from headstart.sessions.expressions.checks import check_references, check_standing
from headstart.sessions.expressions.formulas import Step, formulas_of
from headstart.sessions.expressions.parser import Expression, parse, parse_condition
from headstart.sessions.state.checkpoint import Checkpoint


@dataclass(frozen=True)
class Setup:
    profile: Profile
    standing: dict[str, StandingQuery]
    """With the screens' expressions, which are computed in the same way."""
    rules: list[Rule]
    screens: dict[str, ScreenRequest] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        given: Path | dict[str, Any],
        profile_file: Path | None = None,
        calendar: str | None = None,
        screen: ScreenRequest | None = None,
    ) -> Self:
        """Takes a config file, or signals by name: standing queries, alerts with `when`, and screens with `where`."""
        content, source = (read_settings(given), str(given)) if isinstance(given, Path) else (given, "signals")
        screens = {"": screen} if screen else {}
        if isinstance(given, Path) and _is_config(content):
            config = read_config(given)
        else:
            config, named = _as_config(content, source)
            screens |= named
        asked = {name: question.query for name, question in config.questions.items()} | config.standing
        standing = validated(SessionDefaults, {"standing": asked}, source).standing
        if not (standing or config.alerts or screens):
            raise InvalidInput(f"{source} has no standing query, no alert and no screen")
        try:
            check_standing(standing, standing)
            rules = [_rule(name, declared.alert, standing) for name, declared in config.alerts.items()]
            parts = {key: part for name, each in screens.items() for key, part in _parts(name, each, standing).items()}
        except InvalidInput as error:
            raise InvalidInput(f"{source}: {error}") from None
        profile = read_profile(profile_file) if profile_file else _profile_of(config, source)
        profile = validated(Profile, dict(profile) | {"calendar": calendar}) if calendar else profile
        return cls(profile, standing | parts, rules, screens)

    def rules_of(self, symbol: str) -> list[Rule]:
        """Files stand in for every subscription."""
        return [rule for rule in self.rules if rule.watches(symbol, [rule.alert.subscription or ""])]

    def session(self, symbol: str) -> Checkpoint:
        return Checkpoint(symbol, version=1, exists=True, profile=self.profile, standing=self.standing)

    def questions(self, symbol: str) -> dict[str | None, Question]:
        """Gives what the model has to answer. The trend is under None, if anything reads it."""
        plan = formulas_of(self.session(symbol))
        steps = [*plan.steps.values(), *(plan.step_for(rule.expression) for rule in self.rules_of(symbol))]
        found: dict[str | None, Question] = {n: query for n, query in self.standing.items() if n not in plan.steps}
        return found | ({None: Question()} if any(None in step.model_inputs for step in steps) else {})

    @cached_property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """What each standing query can answer. A number and free text have no choices."""
        profile, steps = self.profile, formulas_of(self.session("")).steps
        found: dict[str, tuple[str, ...]] = {}
        parts = {part_of(name, text) for name, each in self.screens.items() for text in (None, *each.valued)}
        for name, query in self.standing.items():
            if name in parts:
                continue
            if name in steps:
                found[name] = ("yes", "no") if _is_condition(steps, name) else ()
            else:
                trend = is_trend_query(query, "", profile.trend_choices, profile.trend_phrasings)
                found[name] = profile.trend_choices if trend else query.choices or ()
        return found


def _is_condition(steps: Mapping[str, Step], name: str | None) -> bool:
    step = steps.get(name or "")
    if not step or not isinstance(formula := step.formula, Expression):
        return False
    if formula.root.kind == "value":
        return _is_condition(steps, step.sources[formula.sources[0]])
    return formula.root.kind == "condition"


def _is_config(content: Any) -> bool:
    """A standing query may be called `alerts` too, but it holds a text where a config holds only tables."""
    if not isinstance(content, dict):
        return False
    parts = [content[name] for name in Config.model_fields if isinstance(content.get(name), dict)]
    return any(all(isinstance(entry, dict) for entry in part.values()) for part in parts)


def part_of(screen: str, expression: str | None = None) -> str:
    """Names the standing query for a screen's condition, or for one of its values."""
    return f"screen {screen}".strip() + (f": {expression}" if expression else "")


def _as_config(content: Any, source: str) -> tuple[Config, dict[str, ScreenRequest]]:
    """Where an alert would be sent makes no difference here."""
    if not isinstance(content, dict):
        raise InvalidInput(
            f'{source} must hold standing queries by name, as {{"up": {{"expression": "close > open"}}}}'
        )
    tables = {name: entry for name, entry in content.items() if isinstance(entry, dict)}
    unsent = {"webhook": None, "secret": None, "secret_env": None}
    alerts = {name: entry | unsent for name, entry in tables.items() if "when" in entry}
    screens = {
        name: validated(ScreenRequest, entry, f"{source}: {name}")
        for name, entry in tables.items()
        if {"where", "sort"} & entry.keys()
    }
    standing = {name: entry for name, entry in content.items() if name not in alerts and name not in screens}
    return validated(Config, {"standing": standing, "alerts": alerts}, source), screens


def _parts(name: str, screen: ScreenRequest, standing: dict[str, StandingQuery]) -> dict[str, StandingQuery]:
    try:
        for expression in (parse_condition(screen.where), *map(parse, screen.valued)):
            check_references(expression, standing)
    except InvalidInput as error:
        raise InvalidInput(f"{part_of(name)}: {error}") from None
    texts = {part_of(name): screen.where} | {part_of(name, text): text for text in screen.valued}
    if taken := texts.keys() & standing.keys():
        raise InvalidInput(f"{min(taken)!r} names a standing query and a screen: rename one")
    return {key: StandingQuery(expression=text) for key, text in texts.items()}


def _rule(name: str, alert: Alert, standing: dict[str, StandingQuery]) -> Rule:
    try:
        check_references((rule := rule_of(name, alert)).expression, standing)
    except InvalidInput as error:
        raise InvalidInput(f"alerts.{name}.{error}") from None
    return rule


def _profile_of(config: Config, path: str) -> Profile:
    used = {declared.profile for declared in config.declared}
    if len(named := sorted(filter(None, used))) > 1:
        raise InvalidInput(f"{path} uses several profiles: pick one, as in --profile {path}#{named[0]}")
    return config.profiles[named[0]] if named else Profile()
