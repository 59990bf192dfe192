"""Commands that manage subscriptions."""

from pathlib import Path

import click

from headstart.cli import options
from headstart.cli.options import option


@click.command()
@click.argument("topics", metavar="[TOPIC...]", nargs=-1)
@option("--pattern", metavar="REGEX", help="Also read every topic whose whole name this matches.")
@option(
    "--name",
    show_default="the first topic, or the pattern",
    help="Subscribing again under a name replaces the subscription.",
)
@options.profile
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
    profile_file: Path | None,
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

    fields = {
        "topics": topics,
        "pattern": pattern,
        "start": start,
        "mapping": read_settings(mapping) if mapping else None,
        **({"dead_letters": dead_letters != "off" and dead_letters} if dead_letters else {}),
        "symbols": symbols,
        "session_id": session_id,
        "profile": read_profile(profile_file) if profile_file else None,
        "standing": read_standing(standing),
        "output": {"topic": output, "changes": changes} if output else None,
    }
    wanted, sources = validated(Subscription, fields), [*topics, *([pattern] if pattern else [])]
    subscription = server.connect().subscribe(name or sources[0], wanted)
    click.echo(f"Subscription {subscription.name} reads {', '.join(sources)}.")


@click.command()
@click.argument("name")
@options.server
def unsubscribe(name: str, server: options.Server) -> None:
    """End a subscription. Its sessions stay."""
    click.echo(f"Subscription {server.connect().unsubscribe(name).name} has ended.")
