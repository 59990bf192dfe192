"""Commands that get records into sessions."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from headstart.cli import options
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.client import Client
    from headstart.schemas.profile import Profile
    from headstart.schemas.records import Bar


@click.command()
@click.argument("topics", metavar="TOPIC...", nargs=-1, required=True)
@option("--name", show_default="the first topic", help="Subscribing again under a name replaces the subscription.")
@options.profile
@option("--standing", type=options.FILE, help="Standing queries by name, for every session, as JSON or TOML.")
@options.listing("--symbols", "Only these symbols.")
@option("--session-id", default="{symbol}", help="A template for the sessions' ids.")
@option("--output", metavar="TOPIC", help="Write the sessions' answers to this topic.")
@option("--changes", is_flag=True, help="Write only answers that differ from the one before.")
@options.url
def subscribe(
    topics: tuple[str, ...],
    name: str | None,
    profile_file: Path | None,
    standing: Path | None,
    symbols: list[str] | None,
    session_id: str,
    output: str | None,
    changes: bool,
    url: str,
) -> None:
    """Keep one session for each symbol seen on these Kafka topics."""
    from headstart.schemas.base import validated
    from headstart.schemas.subscriptions import Subscription

    fields = {
        "topics": topics,
        "symbols": symbols,
        "session_id": session_id,
        "profile": options.read_profile(profile_file) if profile_file else None,
        "standing": options.read_settings(standing) if standing else {},
        "output": {"topic": output, "changes": changes} if output else None,
    }
    subscription = options.connect(url).subscribe(name or topics[0], validated(Subscription, fields))
    click.echo(f"Subscription {subscription.name} reads {', '.join(subscription.topics)}.")


@click.command()
@click.argument("name")
@options.url
def unsubscribe(name: str, url: str) -> None:
    """End a subscription. Its sessions stay."""
    click.echo(f"Subscription {options.connect(url).unsubscribe(name).name} has ended.")


@click.command()
@click.argument("file", type=options.FILE)
@options.symbol
def read(file: Path, symbol: str | None) -> None:
    """Print a file's records as JSON lines, oldest first."""
    from headstart.ingest.files import read_files

    for bar in read_files([file], symbol):
        click.echo(bar.model_dump_json(exclude_none=True))


def _speed(_context: click.Context, _option: click.Parameter, value: str) -> float | None:
    try:
        if value == "max":
            return None
        if float(value) > 0:
            return float(value)
    except ValueError:
        pass
    raise click.BadParameter("give a multiple of real time above 0, or `max`")


@click.command()
@click.argument("files", metavar="FILE...", type=options.FILE, nargs=-1, required=True)
@options.url
@options.kafka
@option("--topic", help="Send to this Kafka topic, and not over HTTP.")
@options.symbol
@option("--prefix", default="", help="Put this before every symbol, to keep a replay apart from live sessions.")
@option("--speed", metavar="X|max", default="max", callback=_speed, help="A multiple of real time.")
@options.profile
def replay(
    files: tuple[Path, ...],
    url: str,
    kafka: str | None,
    topic: str | None,
    symbol: str | None,
    prefix: str,
    speed: float | None,
    profile_file: Path | None,
) -> None:
    """Send the bars in CSV or JSON Lines files to Kafka, or to sessions over HTTP."""
    from headstart.ingest.files import read_files
    from headstart.schemas.base import validated
    from headstart.schemas.records import Bar

    kafka_flag = click.get_current_context().get_parameter_source("kafka") == ParameterSource.COMMANDLINE
    if (topic and not kafka) or (kafka_flag and not topic):
        raise click.UsageError("--kafka and --topic go together")
    if topic and profile_file:
        raise click.UsageError("over Kafka the profile is the subscription's: give --profile to `subscribe`")
    bars = read_files(files, symbol)
    if prefix:
        bars = [validated(Bar, dict(bar) | {"symbol": f"{prefix}{bar.symbol}"}, "--prefix") for bar in bars]
    if kafka and topic:
        asyncio.run(_to_kafka(bars, speed, kafka, topic))
    else:
        _to_sessions(bars, speed, options.connect(url), options.read_profile(profile_file) if profile_file else None)


async def _to_kafka(bars: "Sequence[Bar]", speed: float | None, kafka: str, topic: str) -> None:
    from headstart.ingest.producing import producer

    async with producer(kafka, topic) as send:
        await _play(
            bars,
            speed,
            lambda batch: send((str(bar.symbol), bar.model_dump_json(exclude_none=True)) for bar in batch),
        )
    click.echo(f"Sent {len(bars)} bars to {topic}.")


def _to_sessions(bars: "Sequence[Bar]", speed: float | None, client: "Client", profile: "Profile | None") -> None:
    from headstart.schemas.profile import Profile

    tallies: dict[str, Counter[str]] = {str(bar.symbol): Counter() for bar in bars}
    existing = {session.id for session in client.sessions()}
    for session_id in tallies:
        if profile or session_id not in existing:
            client.put_session(session_id, profile or Profile())

    async def push(batch: "Sequence[Bar]") -> None:
        by_symbol = defaultdict(list)
        for bar in batch:
            by_symbol[str(bar.symbol)].append(bar)
        for session_id, its_own in by_symbol.items():
            outcome = await asyncio.to_thread(client.push, session_id, its_own)
            tallies[session_id].update(outcome.model_dump(exclude={"version"}))

    asyncio.run(_play(bars, speed, push))
    for session_id, tally in tallies.items():
        click.echo(f"{session_id}: " + ", ".join(f"{count} {outcome}" for outcome, count in tally.items() if count))


async def _play(bars: "Sequence[Bar]", speed: float | None, send: "Callable[[Sequence[Bar]], Awaitable[None]]") -> None:
    from headstart.cli.display import progress
    from headstart.ingest.replay import paced

    with progress("Replaying", len(bars), "bars") as advance:
        async for batch in paced(bars, speed):
            await send(batch)
            advance(len(batch))
