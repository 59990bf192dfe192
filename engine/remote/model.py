"""Readies a model that other servers run. Only its tokenizer and its config are loaded."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import httpx2
import torch
import transformers

from headstart.engine.batch import Batch, Result
from headstart.engine.cache.pool import KVPool
from headstart.engine.model.chat_template import response_parser
from headstart.engine.model.files import folder_of
from headstart.engine.model.loader import Model, refusing
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.engine.remote.server import Away, Baseline, Server, Told
from headstart.engine.runner import Runner
from headstart.infra.settings import ModelSettings
from headstart.schemas.base import digest
from headstart.schemas.errors import Unavailable, UnusableModel

log = logging.getLogger(__name__)

MAX_URLS = 64
START_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class RemoteModel(Model):
    """Its runner has no layers and no cells, so it gives no hidden state, takes no adapter and moves no keys."""

    urls: Sequence[str]
    key: str | None = field(repr=False)
    told: Told
    baseline: Baseline


def load(settings: ModelSettings) -> RemoteModel:
    name, urls = _checked(settings)
    with refusing(f"the model {name!r}"):
        config = transformers.AutoConfig.from_pretrained(folder_of(name), trust_remote_code=False)
        plain = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokenizer, generation = ChatTokenizer(plain), transformers.GenerationConfig.from_model_config(config)
        with suppress(OSError):
            generation = transformers.GenerationConfig.from_pretrained(name)
    told, stops = Told(name, tokenizer, config.get_text_config()), generation.eos_token_id
    try:
        baseline = asyncio.run(_measured([Server(url, settings.engine_key, told) for url in urls]))
    except Unavailable as error:
        raise UnusableModel(str(error)) from error
    choice = f"{baseline.served.kind} at {', '.join(urls)}"
    log.info("it runs on %s, where a gap moves by up to %.3f", choice, baseline.noise)
    fingerprint = digest(baseline.served, tokenizer.opening("a", "b"), told.sample)
    return RemoteModel(
        name,
        fingerprint,
        tokenizer,
        Runner(_no_decoder, KVPool([], 0, torch.device("cpu")), 0, {}, choice=choice, gap_noise=baseline.noise),
        frozenset(tokenizer.end_of_turn().union(stops if isinstance(stops, list) else [stops]) - {None}),
        baseline.context,
        fingerprint,
        response_parser=response_parser(plain, config),
        urls=urls,
        key=settings.engine_key,
        told=told,
        baseline=baseline,
    )


def _checked(settings: ModelSettings) -> tuple[str, list[str]]:
    if not settings.model:
        raise UnusableModel("--engine needs --model, for the tokenizer of the model that it serves")
    for flag in ("draft_model", "quantize", "general"):
        if getattr(settings, flag):
            raise UnusableModel(f"--{flag.replace('_', '-')} is for our own engine, and cannot go with --engine")
    urls = list(dict.fromkeys(url.rstrip("/").removesuffix("/v1") for url in settings.engine))
    if len(urls) > MAX_URLS or not all(map(_is_plain, urls)):
        raise UnusableModel(
            f"--engine takes up to {MAX_URLS} URLs such as http://127.0.0.1:8080. A key goes in HEADSTART_ENGINE_KEY"
        )
    return settings.model, urls


def _is_plain(url: str) -> bool:
    """A URL is shown in errors, so it may hold no secret."""
    with suppress(httpx2.InvalidURL):
        parts = httpx2.URL(url)
        known = parts.scheme in ("http", "https") and parts.host and (parts.port or 0) < 2**16
        return bool(known and not (parts.userinfo or parts.query or parts.fragment))
    return False


async def _measured(servers: Sequence[Server]) -> Baseline:
    """Waits until one answers. The others join when they do, but one that answers and is unfit is refused now."""
    give_up_at, waiting = time.monotonic() + START_SECONDS, False
    try:
        while True:
            found = await asyncio.gather(*(each.measure() for each in servers), return_exceptions=True)
            errors = [each for each in found if isinstance(each, BaseException)]
            for error in errors:
                if not isinstance(error, Away):
                    raise error
            if up := {server: each for server, each in zip(servers, found, strict=True) if isinstance(each, Baseline)}:
                context, noise = min(each.context for each in up.values()), max(each.noise for each in up.values())
                baseline = replace(next(iter(up.values())), context=context, noise=noise)
                await asyncio.gather(*(server.check(baseline) for server in list(up)[1:]))
                return baseline
            if time.monotonic() > give_up_at:
                raise errors[0]
            if not waiting:
                log.warning("%s. Waiting for it, for up to %d s", errors[0], START_SECONDS)
            waiting = True
            await asyncio.sleep(1)
    finally:
        for server in servers:
            await server.http.aclose()


def _no_decoder(batch: Batch) -> list[Result]:
    raise UnusableModel("this needs our own engine, and cannot go with --engine")
