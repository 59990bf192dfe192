"""What a back-test runs: a profile, standing queries and alerts."""

from collections.abc import Mapping
from dataclasses import dataclass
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
from headstart.schemas.sessions import SessionDefaults
from headstart.sessions.answers.eligibility import is_trend_query
from headstart.sessions.expressions.checks import check_references, check_standing
from headstart.sessions.expressions.formulas import Step, formulas_of
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.state.checkpoint import Checkpoint


@dataclass(frozen=True)
class Setup:
    profile: Profile
    standing: dict[str, StandingQuery]
    rules: list[Rule]

    @classmethod
    def read(cls, path: Path, profile_file: Path | None) -> Self:
        """Takes a config file, or standing queries by name, among which an entry with `when` is an alert."""
        content = read_settings(path)
        config = read_config(path) if _is_config(content) else _as_config(content, path)
        standing = validated(SessionDefaults, {"standing": config.standing}, str(path)).standing
        if not standing and not config.alerts:
            raise InvalidInput(f"{path} has no standing query and no alert")
        try:
            check_standing(standing, standing)
            rules = [_rule(name, declared.alert, standing) for name, declared in config.alerts.items()]
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {error}") from None
        return cls(read_profile(profile_file) if profile_file else _profile_of(config, path), standing, rules)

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
        for name, query in self.standing.items():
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


def _as_config(content: Any, path: Path) -> Config:
    """Where an alert would be sent makes no difference here."""
    if not isinstance(content, dict):
        raise InvalidInput(f'{path} must hold standing queries by name, as {{"up": {{"expression": "close > open"}}}}')
    alerts = {name: entry for name, entry in content.items() if isinstance(entry, dict) and "when" in entry}
    standing = {name: entry for name, entry in content.items() if name not in alerts}
    unsent = {name: entry | {"webhook": None, "secret": None, "secret_env": None} for name, entry in alerts.items()}
    return validated(Config, {"standing": standing, "alerts": unsent}, str(path))


def _rule(name: str, alert: Alert, standing: dict[str, StandingQuery]) -> Rule:
    try:
        check_references((rule := rule_of(name, alert)).expression, standing)
    except InvalidInput as error:
        raise InvalidInput(f"alerts.{name}.{error}") from None
    return rule


def _profile_of(config: Config, path: Path) -> Profile:
    used = {declared.profile for declared in config.declared}
    if len(named := sorted(filter(None, used))) > 1:
        raise InvalidInput(f"{path} uses several profiles: pick one, as in --profile {path}#{named[0]}")
    return config.profiles[named[0]] if named else Profile()
