"""The checks that `calibrate` and `teach` share, of a question against the rule that labels it."""

from collections.abc import Sequence

import click

from headstart.schemas.calibration import Rule
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.answers import rules
from headstart.sessions.answers.eligibility import is_trend_query


def is_the_trend(query: Question, rule: Rule | None, profile: Profile) -> bool:
    """Refuses the trend, however it is worded, if another rule is to label it."""
    trend = is_trend_query(query, "", profile.trend_choices, profile.trend_phrasings)
    if trend and rule not in (None, "trend"):
        raise click.UsageError(f"--rule {rule} needs its own --question and --choices")
    return trend


def check_choices(choices: Sequence[str], rule: Rule | None, profile: Profile) -> None:
    if rule and len(classes := rules.classes(rule, profile)) != len(choices):
        raise click.UsageError(f"--choices needs one word for each of the rule's classes: {', '.join(classes)}")
