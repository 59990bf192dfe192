"""`bench`, and the list of its commands."""

import click

from headstart.cli import options
from headstart.cli.bench import chat, desk, news, paper, peers, quality, remote, robustness, speed

QUERIES = speed.latency, speed.fast_path, speed.overload
FEEDS = speed.symbols, speed.refreshes, speed.hops, speed.overfed, speed.ingest, speed.sweep
PASSES = speed.scaling, speed.gpu, speed.judge, peers.peers, remote.engine
CHATS = chat.agent, chat.structured, chat.notes, chat.drafts
QUALITY = quality.quality, quality.audit, quality.teach_and_test, news.news, news.feeds, news.confidence


@click.group(commands=(*QUERIES, *FEEDS, *PASSES, *CHATS, *QUALITY, desk.desk, paper.paper, robustness.robustness))
def bench() -> None:
    """Measure speed, the quality of answers, and the audit."""
    options.need_engine()
