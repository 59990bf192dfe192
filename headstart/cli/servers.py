"""`serve`; `worker` and `gateway`, which each run one half of it; and `mcp`, which serves an assistant."""

import asyncio
import importlib.util
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from headstart.cli import kafka_options, options
from headstart.cli.options import option
from headstart.infra.settings import (
    DEFAULT_HISTORY_MB,
    DEFAULT_HOST,
    DEFAULT_PORT,
    DEFAULT_WORKER_PORT,
    MAX_HISTORY_MB,
    ModelSettings,
    ServerSettings,
)
from headstart.schemas.errors import InvalidInput


def _listening(default_port: int) -> Callable[[options.Command], options.Command]:
    return options.together(
        option("--host", default=DEFAULT_HOST, help="The address to listen on."),
        option("--port", type=click.IntRange(0, 65535), default=default_port, help="0 picks a free one."),
        options.config,
        option("--api-key", help="Require this key, which may do everything. Better set as HEADSTART_API_KEY."),
        option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback with no key."),
        option("--allow-host", metavar="NAME", multiple=True, help="A name under which a proxy serves this."),
        option("--log-format", type=click.Choice(["text", "json"]), default="text", help="One line for each entry."),
    )


def _allowed(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    from headstart.alerts.notify import allowed_service
    from headstart.alerts.webhooks import allowed_host

    try:
        return tuple(map(allowed_host if option.name == "allow_webhook" else allowed_service, given))
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None


_shared_redis = option("--redis", metavar="URL", required=True, help="The Redis that workers and gateways share.")
_working = options.together(
    options.model,
    options.engine,
    options.news_model,
    options.data_dir,
    kafka_options.broker_and_registry,
    option("--advertise", metavar="URL", help="Where gateways reach this worker, if not at its host and port."),
    option("--max-sessions", type=click.IntRange(1), default=ServerSettings.max_sessions, help="For each tenant."),
    option(
        "--max-queries",
        type=click.IntRange(1),
        default=ServerSettings.max_queries,
        help="How many of a tenant's queries may wait for the model. More get 429.",
    ),
    option(
        "--conversation-seconds",
        type=options.Amount(0),
        default=ServerSettings.conversation_seconds,
        help="How long a silent chat keeps its cells.",
    ),
    option(
        "--max-future-seconds",
        type=options.Amount(0),
        default=ServerSettings.max_future_seconds,
        help="Refuse records that are dated further ahead of this machine's clock.",
    ),
    option(
        "--allow-webhook",
        metavar="HOST[:PORT]",
        multiple=True,
        callback=_allowed,
        help="A host that alerts may be sent to. Repeatable.",
    ),
    option(
        "--allow-notify",
        metavar="SCHEME",
        multiple=True,
        callback=_allowed,
        help="A service that alerts may notify: slack, discord, tgram, workflows (Teams), ntfy or mailto. Repeatable.",
    ),
    option(
        "--history-days",
        type=options.Amount(0, 3660),
        default=ServerSettings.history_days,
        help="How long past answers and alerts are kept. 0 keeps none.",
    ),
    option(
        "--history-rows",
        type=click.IntRange(1, 1_000_000),
        default=ServerSettings.history_rows,
        help="How many publications a session's history keeps, and as many alerts.",
    ),
    option(
        "--history-mb",
        type=options.Amount(1, MAX_HISTORY_MB),
        show_default=f"the config file's history_mb, or {DEFAULT_HISTORY_MB}",
        help="The budget for all sessions' history, on all workers together.",
    ),
    option("--draft-model", metavar="ID_OR_DIR", help="A small model with the same tokenizer, to write drafts."),
    option("--embedding-model", metavar="ID_OR_DIR", default=ServerSettings.embedding_model, help="Finds notes."),
    option(
        "--recall-as",
        type=click.Choice(["kv", "text"]),
        default=ServerSettings.recall_as,
        help="Inject recalled notes' keys and values, or have the model read their text.",
    ),
    option(
        "--notes-mb",
        type=options.Amount(0, 2**30),
        default=ServerSettings.notes_mb,
        help="The memory for notes' keys and values on the model's device.",
    ),
    option(
        "--notes-host-mb",
        type=options.Amount(0, 2**30),
        default=ServerSettings.notes_host_mb,
        help="The host's memory for those that leave the device.",
    ),
)


@click.command()
@_listening(DEFAULT_PORT)
@option(
    "--redis", metavar="URL", help="Keep sessions in Redis (redis:// or redis+sentinel://), not in the data folder."
)
@_working
def serve(log_format: Any, **given: Any) -> None:
    """Run a worker and a gateway in one process."""
    _run(_with_model(**given), log_format, gateway=True)


@click.command()
@_listening(DEFAULT_WORKER_PORT)
@_shared_redis
@_working
def worker(log_format: Any, **given: Any) -> None:
    """Run the model, and own sessions."""
    _run(_with_model(**given), log_format, gateway=False)


@click.command()
@_listening(DEFAULT_PORT)
@_shared_redis
def gateway(log_format: Any, **given: Any) -> None:
    """Answer from Redis, and forward the rest to workers."""
    _run(ServerSettings(**given), log_format, gateway=True)


def _with_model(**given: Any) -> ServerSettings:
    options.need_engine()
    if given["advertise"] and not given["advertise"].startswith(("http://", "https://")):
        raise click.BadParameter("give a URL, such as http://worker-1:8001", param_hint="--advertise")
    settings = ModelSettings(
        **{each.name: given.pop(each.name) for each in fields(ModelSettings) if each.name in given}
    )
    return ServerSettings(model=settings, **given)


def _run(settings: ServerSettings, log_format: Any, *, gateway: bool) -> None:
    from headstart import server

    server.run(settings, gateway=gateway, log_format=log_format)


@click.command()
@option("--allow-writes", is_flag=True, help="Let it add and remove alerts and standing queries.")
@options.server
def mcp(allow_writes: bool, server: options.Server) -> None:
    """Give an assistant a server's sessions, by the Model Context Protocol on standard input and output."""
    if importlib.util.find_spec("mcp") is None:
        raise click.ClickException('this needs the MCP SDK: in a clone of headstart, `pip install ".[mcp]"`')
    from headstart.assistant import mcp_server
    from headstart.client import AsyncClient

    async def serve() -> None:
        async with AsyncClient(server.url, server.api_key) as client:
            await mcp_server(client, writes=allow_writes).run_stdio_async()

    asyncio.run(serve())
