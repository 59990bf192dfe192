"""The `headstart` command."""

import logging
import os
import sys

import click

from headstart.bench.commands import bench
from headstart.cli import (
    alerts,
    backtest,
    calibrate,
    connect,
    demo,
    doctor,
    files,
    judge,
    labels,
    lessons,
    notes,
    queries,
    repairs,
    servers,
    subscriptions,
    teach,
)
from headstart.schemas.errors import HeadstartError

SERVING = servers.serve, servers.worker, servers.gateway
SUBSCRIBING = subscriptions.subscribe, subscriptions.subscriptions, subscriptions.unsubscribe
MENDING = repairs.remove_records, repairs.split, repairs.delete, subscriptions.rebuild
ASKING = queries.sessions, queries.ask, queries.screen, queries.standing, queries.watch, queries.feedback
TEACHING = calibrate.calibrate, teach.teach, judge.teach_judge, lessons.lessons
LABELLING = labels.label, labels.labels, labels.certify
COMMANDS = (
    *SERVING,
    connect.connect,
    *SUBSCRIBING,
    *ASKING,
    alerts.alert,
    alerts.history,
    notes.notes,
    servers.mcp,
    *MENDING,
    *TEACHING,
    *LABELLING,
    files.replay,
    files.read,
    backtest.backtest,
    demo.demo,
    doctor.doctor,
    bench,
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except HeadstartError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headstart")
def main() -> None:
    """Keeps a language model's KV cache current with market data, and answers before it is asked.

    Every option can also be set in the environment: --data-dir is HEADSTART_DATA_DIR.
    """
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    # aiokafka logs every retry. We report a broker that is gone once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
