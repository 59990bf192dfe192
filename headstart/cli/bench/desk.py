"""`bench desk`: times the work that needs no model."""

from typing import TYPE_CHECKING, Any

import click

from headstart.cli.bench.shared import COUNT, common, scratch_kafka, show, started_rig
from headstart.cli.display import note
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.bench.rig import Tables

PARTS = "answers", "screens", "ingest", "alerts", "commits", "kinds"
ROUNDS, TURNS = 50, 4


@click.command()
@scratch_kafka
@option("--part", "parts", type=click.Choice(PARTS), multiple=True, show_default="all", help="Repeatable.")
@option("--symbols", type=COUNT, default=1000, help="Sessions to feed. Screens also take ten times as many.")
@common
def desk(kafka: str, parts: tuple[str, ...], symbols: int, as_json: bool, **model: Any) -> None:
    """Time computed answers, screens, ingest with standing expressions, alerts, and the cost of a bar."""
    from headstart.bench.desk import alerts, answers, commits, ingestion, kinds, screens

    found: Tables = {}
    for part in parts or PARTS:
        with started_rig(model, kafka) as rig:
            note(f"Measuring: {part}")
            if part in ("answers", "alerts"):
                found |= {"answers": answers, "alerts": alerts}[part].measure(rig, ROUNDS)
            elif part in ("commits", "kinds"):
                found |= {"commits": commits, "kinds": kinds}[part].measure(rig, TURNS)
            else:
                found |= {"screens": screens, "ingest": ingestion}[part].measure(rig, kafka, symbols)
    show(found, as_json)
