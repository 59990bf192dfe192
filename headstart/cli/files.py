"""Commands that read files: `read` and `replay`."""

import asyncio
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headstart.cli import kafka_options, options
from headstart.cli.alerts import note_unsent
from headstart.cli.display import INTERRUPTED, note, progress
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.cli.destinations import Destination
    from headstart.infra.kafka.broker import Broker
    from headstart.ingest.files.context import Hints


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@options.hints
def read(files: tuple[Path, ...], hints: "Hints") -> None:
    """Print the records in files as JSON lines, oldest first. FILE can be - for stdin."""
    import orjson

    from headstart.ingest.files.reader import read_files
    from headstart.ingest.replay import BATCH

    table, _ = read_files(files, hints, note)
    for start in range(0, len(table), BATCH):
        click.echo(b"\n".join(map(orjson.dumps, table.records(start, start + BATCH))))


def _speed(_context: click.Context, _option: click.Parameter, value: str) -> float | None:
    try:
        if value == "max":
            return None
        if 0 < (speed := float(value.removesuffix("x"))) < float("inf"):
            return speed
    except ValueError:
        pass
    raise click.BadParameter("give a multiple of real time above 0, or `max`")


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@options.server
@kafka_options.broker
@option("--topic", help="Send to this Kafka topic, and not over HTTP.")
@option("--prefix", default="", help="Put this before every symbol, to keep a replay apart from live sessions.")
@option("--speed", metavar="X|max", default="max", callback=_speed, help="A multiple of real time.")
@options.profile
@options.calendar
@option("--daily", is_flag=True, help="These are daily bars, to keep beside the sessions' faster ones.")
@options.standing
@option("--lockstep", is_flag=True, help="Wait for each version's answers, and write them down.")
@option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    show_default="JSON Lines on stdout",
    help="Where --lockstep writes: CSV if the name ends in .csv, and else JSON Lines.",
)
@options.hints
def replay(
    files: tuple[Path, ...],
    server: options.Server,
    kafka: "Broker | None",
    topic: str | None,
    prefix: str,
    speed: float | None,
    profile_file: Path | None,
    calendar: str | None,
    daily: bool,
    standing: Path | None,
    lockstep: bool,
    output: Path | None,
    hints: "Hints",
) -> None:
    """Send the records in files, merged by time, to Kafka or to sessions over HTTP. FILE can be - for stdin."""
    kafka_options.check_topic(kafka, topic, {"--profile": profile_file, "--calendar": calendar, "--standing": standing})
    if not lockstep:
        options.refuse_without("--lockstep", "output")
    if output and output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise click.UsageError("--output would overwrite a file that is being replayed")

    from headstart.cli.destinations import ToSessions, ToTopic
    from headstart.cli.lockstep import AnswerFile, Lockstep
    from headstart.infra.settings_files import read_profile, read_standing
    from headstart.ingest.files.reader import read_files
    from headstart.ingest.kafka.producer import producer
    from headstart.ingest.replay import Replay

    profile = read_profile(profile_file, calendar=calendar) if profile_file else None
    queries = read_standing(standing)
    hints = replace(hints, calendar=profile.calendar if profile else calendar)
    table, known = read_files(files, hints, note, profile.interval_s if profile and not daily else None)
    playing = Replay(table, known, prefix, "1d" if daily else None)
    client = server.connect()

    async def play() -> None:
        async with AsyncExitStack() as stack:
            destination: Destination
            if kafka and topic:
                sending = await stack.enter_async_context(producer(kafka, topic))
                destination = ToTopic(sending, topic, client if lockstep else None)
            else:
                destination = ToSessions(client, profile, queries, calendar, daily=daily)
                playing.everyone = playing.priced or [
                    each.id for each in client.sessions() if each.id.startswith(prefix)
                ]
            send = destination.send
            if lockstep:
                file = stack.enter_context(output.open("w", encoding="utf-8")) if output else sys.stdout
                answers = AnswerFile(file, as_csv=bool(output and output.suffix.lower() == ".csv"))
                send = Lockstep(destination, client, answers).send
            stack.callback(_sum_up, destination, to_stderr=lockstep and not output)
            with progress("Replaying", len(playing), "records") as advance:
                async for batch in playing.batches(speed, by_moment=lockstep):
                    await send(batch)
                    advance(playing.handed_out - playing.sent)

    try:
        asyncio.run(play())
    except KeyboardInterrupt:
        note(f"Stopped after {playing.sent} of {len(playing)} records.")
        raise click.exceptions.Exit(INTERRUPTED) from None
    if len(known) and not topic:
        note_unsent(client, playing.everyone, float(known[0]) / 1e6)


def _sum_up(destination: "Destination", *, to_stderr: bool) -> None:
    for line in destination.summary():
        click.echo(line, err=to_stderr)
