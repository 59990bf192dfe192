"""`serve`, and its two halves."""

import logging
from collections.abc import Callable
from typing import Any

import click

from headstart.cli import options
from headstart.cli.options import option
from headstart.infra.settings import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    DEFAULT_WORKER_PORT,
    ModelSettings,
    ServerSettings,
)


def _listening(default_port: int) -> Callable[[options.Command], options.Command]:
    return options.together(
        option("--host", default=DEFAULT_HOST, help="The address to listen on."),
        option("--port", type=click.IntRange(0, 65535), default=default_port, help="0 picks a free one."),
    )


_shared_redis = option("--redis", metavar="URL", required=True, help="The Redis that workers and gateways share.")
_working = options.together(
    options.model,
    options.data_dir,
    options.broker,
    option("--advertise", metavar="URL", help="Where gateways reach this worker, if not at its host and port."),
)


@click.command()
@_listening(DEFAULT_PORT)
@option("--redis", metavar="URL", help="Keep sessions in Redis, and not in the data folder.")
@_working
def serve(**given: Any) -> None:
    """Run a worker and a gateway in one process."""
    _run(_with_model(**given), gateway=True)


@click.command()
@_listening(DEFAULT_WORKER_PORT)
@_shared_redis
@_working
def worker(**given: Any) -> None:
    """Run the model, and own sessions."""
    _run(_with_model(**given), gateway=False)


@click.command()
@_listening(DEFAULT_PORT)
@_shared_redis
def gateway(**given: Any) -> None:
    """Answer from Redis, and forward the rest to workers."""
    _run(ServerSettings(**given), gateway=True)


def _with_model(model: str | None, quantize: Any, pool_mb: float | None, general: bool, **given: Any) -> ServerSettings:
    if given["advertise"] and not given["advertise"].startswith(("http://", "https://")):
        raise click.BadParameter("give a URL, such as http://worker-1:8001", param_hint="--advertise")
    return ServerSettings(model=ModelSettings(model, quantize, pool_mb, general), **given)


def _run(settings: ServerSettings, *, gateway: bool) -> None:
    from headstart import server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, force=True)
    logging.getLogger("headstart").setLevel(logging.INFO)
    server.run(settings, gateway=gateway)
