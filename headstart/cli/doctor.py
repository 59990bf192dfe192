"""`doctor`: checks what a server needs, says how to mend it, and measures what this machine can do."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import kafka_options, options
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import HeadstartError, Unavailable

if TYPE_CHECKING:
    from headstart.engine.model.loader import Model
    from headstart.infra.kafka.broker import Broker
    from headstart.local.chat_checks import Status
    from headstart.schemas.config import Config
    from headstart.schemas.profile import Profile

Say = Callable[["Status", str], None]
INTERVALS = {"second": 1, "minute": 60}


class _Report:
    failed = False

    @contextmanager
    def on(self, part: str) -> Iterator[Say]:
        """One part's failure does not keep the others from being checked."""

        def say(status: "Status", text: str) -> None:
            self.failed |= status == "FAIL"
            click.echo(f"{status:<5}{part:<9}{text}")

        try:
            yield say
        except HeadstartError as error:
            say("FAIL", str(error))


@click.command()
@options.model
@options.data_dir
@option("--redis", metavar="URL", help="Check this Redis.")
@kafka_options.broker_and_registry
@options.config
@options.profile
@options.standing
def doctor(
    data_dir: Path,
    redis: str | None,
    kafka: "Broker | None",
    config: "Config | None",
    profile_file: Path | None,
    standing: Path | None,
    **model: Any,
) -> None:
    """Check the model, the device, Kafka and Redis, and measure how many symbols fit."""
    from headstart.infra.settings_files import read_profile, read_standing

    report, profile = _Report(), read_profile(profile_file)
    queries = read_standing(standing)
    with report.on("data") as say:
        _check_folder(data_dir, say)
    with report.on("Redis") as say:
        asyncio.run(_check_redis(redis, say))
    with report.on("Kafka") as say:
        asyncio.run(_check_kafka(kafka, config, say))
    with report.on("registry") as say:
        asyncio.run(_check_registry(kafka, say))
    with report.on("model") as say_of_model:
        options.need_engine()
        with report.on("device") as say:
            _check_device(say)
        loaded = _check_model(ModelSettings(**model), profile, data_dir, say_of_model)
        with report.on("chat") as say:
            _check_chat(loaded, say)
        with report.on("capacity") as say:
            _measure(loaded, profile, queries, say)
    if report.failed:
        raise click.exceptions.Exit(1)


def _check_folder(data_dir: Path, say: Say) -> None:
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=data_dir, buffering=0) as probe:
            probe.write(bytes(2**16))
    except OSError as error:
        raise Unavailable(f"cannot write to {data_dir}: {error.strerror}; pick another --data-dir") from None
    say("ok", f"{data_dir}, with {shutil.disk_usage(data_dir).free / 10**9:.1f} GB free")


async def _check_redis(url: str | None, say: Say) -> None:
    from headstart.infra.store.redis.sentinel import SCHEMES
    from headstart.infra.store.redis.store import RedisStore

    if url is None:
        return say("ok", "not used: sessions are kept in the data folder")
    try:
        store = await RedisStore.open(url)
    except Unavailable as error:
        raise Unavailable(f"{error} Start it, or correct --redis.") from None
    try:
        kind = "a cluster" if store.connection.clustered else "Sentinel" if url.startswith(SCHEMES) else "one server"
        say("ok", f"{kind}, with {len(await store.workers())} worker(s) running")
        for warning in await store.connection.warnings():
            say("warn", warning)
    finally:
        await store.close()


async def _check_kafka(broker: "Broker | None", config: "Config | None", say: Say) -> None:
    from aiokafka.errors import KafkaError

    from headstart.ingest.kafka.topics import Topics, uncreated
    from headstart.schemas.profile import Profile

    if broker is None:
        return say("ok", "not used: records come over HTTP")
    try:
        async with Topics(broker) as topics:
            say("ok", f"{broker.address}, with {len(names := await topics.names())} topic(s)")
            for subscription in map(config.subscription, config.subscriptions) if config else ():
                for missing in set(subscription.topics) - names:
                    say("warn", f"topic {missing!r} does not exist yet: create it, or correct the config")
                for warning in uncreated(subscription, names | set(subscription.topics), await topics.are_created()):
                    say("warn", warning)
                read = [name for name in names if subscription.reads(name)]
                for warning in await topics.warnings(read, subscription.profile or Profile()):
                    say("warn", warning)
    except KafkaError as error:
        raise Unavailable(f"{broker.unreachable(error)}. Start it, or correct --kafka.") from None


async def _check_registry(broker: "Broker | None", say: Say) -> None:
    from headstart.ingest.kafka.registry.pauses import registry_of

    if broker and (registry := registry_of(broker)):
        await registry.check()
        say("ok", f"{broker.schema_registry} answers")


def _check_device(say: Say) -> None:
    import torch

    from headstart.engine.device import why_gpu_is_unused

    if torch.cuda.is_available():
        say("ok", f"{torch.cuda.get_device_name()}, with {torch.cuda.mem_get_info()[0] / 10**9:.1f} GB free")
    elif reason := why_gpu_is_unused():
        say("warn", reason)
    else:
        say("ok", f"the CPU, on {torch.get_num_threads()} thread(s)")


def _check_model(settings: ModelSettings, profile: "Profile", data_dir: Path, say: Say) -> "Model":
    from headstart.engine.backends.general import GeneralDecoder
    from headstart.engine.model.loader import load_model
    from headstart.lessons.stored import calibrations, model_names
    from headstart.sessions.prompt.layout import Layout

    try:
        model = load_model(settings)
    except HeadstartError as error:
        raise Unavailable(f"{error}. Give --model a Hugging Face name that you can reach, or a folder.") from None
    say("ok", f"{model.name} matches transformers, and has {model.max_context} tokens of context")
    if isinstance(model.runner.decoder, GeneralDecoder) and not settings.general:
        say("warn", f"it runs on {model.runner.choice}. That is slower: see docs/reference/models.md")
    else:
        say("ok", f"it runs on {model.runner.choice}")
    if noise := model.runner.gap_noise:
        say("ok", f"rounding moves a gap by up to {noise:.3f}, which the gate allows for")
    names = model_names.names_in_folder(model.fingerprint, model.format_1_fingerprint, data_dir)
    keys = map(Layout(model.tokenizer, profile).calibration_key, names)
    if {calibrations.shipped().key, *asyncio.run(calibrations.newest(data_dir, None))}.isdisjoint(keys):
        say("warn", "the data folder has no calibration for it and this profile: run `headstart calibrate`")
    return model


def _check_chat(model: "Model", say: Say) -> None:
    from headstart.local.chat_checks import ChatChecks

    for status, text in ChatChecks(model).findings():
        say(status, text)


def _measure(model: "Model", profile: "Profile", standing: dict[str, Any], say: Say) -> None:
    from headstart.local.capacity import measure

    found = measure(model, profile, standing)
    say("ok", f"a bar takes {found.seconds_per_bar * 1000:.1f} ms, and a symbol {found.cells_per_symbol} cells")
    for name, seconds in (
        {f"{profile.interval_s:g} s": profile.interval_s} if profile.interval_s else INTERVALS
    ).items():
        by_time = found.symbols_by_time(seconds)
        by_memory = found.symbols_by_memory
        more = f"; the model has time for {by_time}, so add memory or raise --pool-mb" if by_memory < by_time else ""
        say(
            "ok" if by_time and by_memory else "warn",
            f"{min(by_time, by_memory)} symbols with a bar every {name}{more}",
        )
