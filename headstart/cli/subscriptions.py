"""Commands that manage subscriptions."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from headstart.cli import options
from headstart.cli.display import note, print_json, table
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.schemas.subscriptions import ChangedSubscription, SubscriptionInfo

REBUILD_POLL_SECONDS = 0.2
LONGEST_SHOWN = 100


@click.command()
@click.argument("topics", metavar="[TOPIC...]", nargs=-1)
@option("--pattern", metavar="REGEX", help="Also read every topic whose whole name this matches.")
@option(
    "--name",
    show_default="the first topic, or the pattern",
    help="Subscribing again under a name replaces the subscription.",
)
@option("--update", is_flag=True, help="Change only what is given here, and keep the rest of the subscription.")
@options.profile
@options.calendar
@options.standing
@options.listing("--symbols", "Only these symbols.")
@option("--session-id", default="{symbol}", help="A template for the sessions' ids.")
@option("--output", metavar="TOPIC", help="Write the sessions' answers to this topic.")
@option("--changes", is_flag=True, help="Write only answers that differ from the one before.")
@option("--start", metavar="earliest|latest|TIME", default="earliest", help="Where a partition is first read.")
@option("--mapping", type=options.FILE, help="Where the messages hold a record's fields, as JSON or TOML.")
@option("--dead-letters", metavar="TOPIC|off", show_default="headstart.dead-letters", help="Where bad messages go.")
@options.server
def subscribe(
    topics: tuple[str, ...],
    pattern: str | None,
    name: str | None,
    update: bool,
    profile_file: Path | None,
    calendar: str | None,
    standing: Path | None,
    symbols: list[str] | None,
    session_id: str,
    output: str | None,
    changes: bool,
    start: str,
    mapping: Path | None,
    dead_letters: str | None,
    server: options.Server,
) -> None:
    """Keep one session for each symbol seen on these Kafka topics."""
    from headstart.infra.settings_files import read_profile, read_settings, read_standing
    from headstart.schemas.base import validated
    from headstart.schemas.subscriptions import Subscription

    if not output and not update:
        options.refuse_without("--output", "changes")
    fields = {
        "topics": topics,
        "pattern": pattern,
        "start": start,
        "mapping": read_settings(mapping) if mapping else None,
        **({"dead_letters": dead_letters != "off" and dead_letters} if dead_letters else {}),
        "symbols": symbols,
        "session_id": session_id,
        "profile": read_profile(profile_file, calendar=calendar) if profile_file or calendar else None,
        "standing": read_standing(standing),
        "output": {"topic": output, "changes": changes} if output else None,
    }
    client = server.connect()
    sources = [*topics, *([pattern] if pattern else [])]
    if not update:
        wanted = validated(Subscription, fields)
        _show(replaced := client.subscribe(name or sources[0], wanted))
        if any(change.after is None for change in replaced.changes or ()):
            click.echo("  What was left out has been removed. --update changes only what is given.")
        return
    if not name and not sources:
        raise click.UsageError("--update needs --name, or the topic that the subscription is named after")
    named = name or sources[0]
    held = next((each for each in client.subscriptions() if each.name == named), None)
    if held is None:
        raise click.ClickException(f"there is no subscription {named!r} to update")
    # Without --name, a lone topic or pattern only says which subscription is meant.
    _show(client.update_subscription(named, _patch(held, fields, with_sources=bool(name) or len(sources) > 1)))


def _patch(held: "SubscriptionInfo", fields: dict[str, Any], *, with_sources: bool) -> dict[str, Any]:
    """Each option that was given replaces its whole field."""
    from pydantic_core import to_jsonable_python

    from headstart.schemas.patches import replacing

    context, before = click.get_current_context(), held.model_dump(mode="json")
    given = {name for name in context.params if context.get_parameter_source(name) != ParameterSource.DEFAULT}
    given = {name.removesuffix("_file") for name in given} - (set() if with_sources else {"topics", "pattern"})
    patch = {name: replacing(before[name], to_jsonable_python(fields[name])) for name in given & fields.keys()}
    if "calendar" in given and "profile" not in given:
        patch["profile"] = {"calendar": context.params["calendar"]}
    if "output" in given or "changes" in given:
        patch["output"] = {"topic": context.params["output"]} if "output" in given else {}
        patch["output"] |= {"changes": context.params["changes"]} if "changes" in given else {}
    return patch


def _show(subscription: "ChangedSubscription") -> None:
    click.echo(f"Subscription {subscription.name} reads {_sources(subscription)}.")
    for change in subscription.changes or ():
        click.echo(f"  {change.field}: {_brief(change.before)} -> {_brief(change.after)}")
    if subscription.changes == []:
        click.echo("  Nothing changed.")
    for warning in subscription.warnings:
        note(f"Warning: {warning}.")


def _sources(subscription: "SubscriptionInfo") -> str:
    return ", ".join([*subscription.topics, *filter(None, [subscription.pattern])])


def _brief(value: object) -> str:
    text = "none" if value is None else json.dumps(value)
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"


@click.command()
@options.as_json
@options.server
def subscriptions(as_json: bool, server: options.Server) -> None:
    """List the subscriptions, what became of the records that each has read, and any warnings."""
    from headstart.schemas.subscriptions import RecordCounts

    client = server.connect()
    found = [(each, client.record_counts(each.name).model_dump()) for each in client.subscriptions()]
    warnings = {each.name: client.subscription_warnings(each.name) for each, _ in found}
    if as_json:
        for each, counts in found:
            print_json(each.model_dump(mode="json") | {"counts": counts, "warnings": warnings[each.name]})
        return
    header = "name", "topics", *(name.replace("_", "-") for name in RecordCounts.model_fields)
    table(header, ((each.name, _sources(each), *counts.values()) for each, counts in found))
    for name, its_own in warnings.items():
        for warning in its_own:
            note(f"Warning for {name}: {warning}.")


@click.command()
@click.argument("name")
@options.server
def unsubscribe(name: str, server: options.Server) -> None:
    """End a subscription. Its sessions stay."""
    click.echo(f"Subscription {server.connect().unsubscribe(name).name} has ended.")


@click.command()
@click.argument("session")
@options.server
def rebuild(session: str, server: options.Server) -> None:
    """Replace a session's records with those that Kafka still has. It also repairs a damaged session."""
    client = server.connect()
    status = client.rebuild(session)
    while not status.finished:
        time.sleep(REBUILD_POLL_SECONDS)
        status = client.rebuild_status(session)
    if status.error:
        raise click.ClickException(status.error)
    click.echo(f"Session {session} was rebuilt from {status.records} records.")
