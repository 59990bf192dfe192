import asyncio
import json
import logging
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos import checker
from tests.chaos.node import BUGS
from tests.chaos.suite import Suite


@click.command()
@click.option("--faults", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--only", default="", help="Only faults whose name holds this.")
@click.option("--plant", type=click.Choice(list(BUGS)), help="Put this bug into the workers, to see the checker fail.")
def main(faults, seed, only, plant):
    """Injects faults into real workers, Kafka and Redis, and checks what the clients saw."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    folder = Path(tempfile.mkdtemp(prefix="headstart-chaos-"))
    click.echo(f"The logs and the history go to {folder}")
    suite = Suite(folder, seed)
    try:
        asyncio.run(_run(suite, suite.schedule(faults, only), plant))
    finally:
        (folder / "history.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in suite.history))
        found = _report(suite.history)
    raise SystemExit(bool(found))


async def _run(suite, schedule, plant):
    async with suite.running():
        if plant:
            suite.cluster.plant(BUGS[plant])
        for number, name in enumerate(schedule, 1):
            started = time.monotonic()
            await suite.inject(name)
            click.echo(f"{number:4} {name}: {time.monotonic() - started:.1f} s")
        await suite.nemesis.finish()


def _report(history):
    found, waits = checker.violations(history), [each["seconds"] for each in checker.recoveries(history)]
    statuses = Counter(call["status"] for call in history if "status" in call)
    click.echo(f"{sum(entry.get('note') == 'fault' for entry in history)} faults. Calls by status: {dict(statuses)}")
    if waits:
        median, worst = statistics.median(waits), max(waits)
        click.echo(f"After {len(waits)} deaths, all sessions answered within {median:.1f} s, at worst {worst:.1f} s.")
    click.echo("\n".join([*found[:20], f"{len(found)} violations {dict(Counter(v.split(':')[0] for v in found))}"]))
    return found


if __name__ == "__main__":
    main()
