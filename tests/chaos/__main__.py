import asyncio
import json
import logging
import statistics
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import click
import transformers

from tests.chaos import checker
from tests.chaos.load import PAUSE_SECONDS
from tests.chaos.node import BUGS
from tests.chaos.notes import notes_of
from tests.chaos.redis_setups import SETUPS
from tests.chaos.suite import Suite

CHECKOUT = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--faults", type=click.IntRange(1), default=300, help="In all, shared between the set-ups.")
@click.option("--redis", "setups", type=click.Choice(list(SETUPS)), multiple=True, default=list(SETUPS))
@click.option("--seed", default=0)
@click.option("--only", default="", help="Only faults in whose name this regular expression is found.")
@click.option("--plant", type=click.Choice(list(BUGS)), help="Put this bug into the workers, to see the checker fail.")
@click.option("--checkout", type=CHECKOUT, help="Run this other checkout's servers.")
def main(faults, setups, seed, only, plant, checkout):
    """Injects faults into real workers, Kafka and Redis, and checks what the clients saw.

    Each set-up of Redis has its own broker, workers and clients. They run side by side, and share one steady load.
    """
    if plant and checkout:
        raise click.UsageError("no bug can be planted in another checkout's code")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    folder, setups, schedules = Path(tempfile.mkdtemp(prefix="headstart-chaos-")), list(dict.fromkeys(setups)), {}
    click.echo(f"The logs and the histories go to {folder}")
    for number, setup in enumerate(setups):
        (folder / setup).mkdir()
        suite = Suite(folder / setup, seed, setup, checkout, PAUSE_SECONDS * len(setups))
        if schedule := suite.schedule(len(range(number, faults, len(setups))), only):
            schedules[suite] = schedule
    if not schedules:
        raise click.UsageError("no such fault can happen in these set-ups")

    async def run_all():
        await asyncio.gather(*(_run(suite, schedule, plant) for suite, schedule in schedules.items()))

    try:
        asyncio.run(run_all())
    finally:
        found = [violation for suite in schedules for violation in _report(suite)]
        injected = sum(entry.get("note") == "fault" for suite in schedules for entry in suite.history)
        due, lost = checker.totals(*(suite.history for suite in schedules))
        click.echo(f"\nIn all: {injected} faults, {len(found)} violations, {lost} of {due} alerts lost")
    raise SystemExit(bool(found))


async def _run(suite, schedule, plant):
    """A fault that cannot be carried through ends its own set-up's run, as a violation."""
    try:
        async with suite.running():
            if plant:
                suite.cluster.plant(BUGS[plant])
            for number, name in enumerate(schedule, 1):
                started = time.monotonic()
                await suite.inject(name)
                click.echo(f"{suite.cluster.setup:8} {number:4} {name}: {time.monotonic() - started:.1f} s")
            await suite.stage.finish()
    except Exception as error:
        traceback.print_exc()
        suite.stage.note("aborted", error=repr(error))


def _report(suite):
    history = suite.history
    (suite.cluster.folder / "history.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in history))
    found, waits = checker.violations(history), [each["seconds"] for each in checker.recoveries(history)]
    statuses = Counter(call["status"] for call in history if "status" in call)
    faults = sum(entry.get("note") == "fault" for entry in history)
    click.echo(f"\n{suite.cluster.setup}: {faults} faults. {statuses.total()} calls, by status: {dict(statuses)}")
    due, lost = checker.totals(history)
    came = len(notes_of(history, "fired")) + sum(len(note["came"]) for note in notes_of(history, "timeline"))
    click.echo(f"Of {due} deliveries of alerts that were due, {lost} were lost. {came} came, repeats included.")
    if waits:
        median, worst = statistics.median(waits), max(waits)
        click.echo(f"After {len(waits)} deaths, all sessions answered within {median:.1f} s, at worst {worst:.1f} s.")
    by_rule = Counter()
    for violation in found:
        by_rule[rule := violation.split(":")[0]] += 1
        if by_rule[rule] <= 5:
            click.echo(violation[:700])
    click.echo(f"{len(found)} violations {dict(by_rule)}")
    return found


if __name__ == "__main__":
    main()
