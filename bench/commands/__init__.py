"""`headstart bench`. docs/figures.md has each command's method, and what it found."""

import click

from headstart.bench.commands import comparisons, quality, speed
from headstart.cli import options

SPEED = speed.latency, speed.symbols, speed.desk, speed.robustness, speed.drafts, speed.gpu
COMPARISONS = comparisons.peers, comparisons.engine, comparisons.paper
QUALITY = quality.quality, quality.audit, quality.news, quality.confidence, quality.feeds


@click.group(commands=(*SPEED, *COMPARISONS, *QUALITY))
def bench() -> None:
    """Measure speed, and the quality of answers."""
    options.need_engine()
