"""Describes the part of the public surface that only running servers show."""

import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from unittest import mock

import httpx2
import redis.asyncio
from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.scenario import KEY, PROFILE, TENANT, bars
from tests.compatibility.shapes import of_schema, of_value
from tests.support import servers
from tests.support.api import CONFIG, calling, eventually, path, serving

SESSION = "^GSPC"
CHAT = {"model": f"session:{SESSION}", "messages": [{"role": "user", "content": "Why?"}], "max_tokens": 2}


async def live_surface(release, model, scratch):
    shutil.copytree(release / "data" / "calibrations", scratch / "calibrations")
    with servers.redis_server(scratch) as url:
        async with (
            serving(scratch, model, redis=url, config=CONFIG, api_key=KEY) as api,
            calling(api.url, TENANT) as tenant,
        ):
            names = await _redis_names(api, url, "headstart:v1")
            names |= await _redis_names(tenant, url, f"headstart:v1@{TENANT}")
            routes = _routes(await api.ok("GET", "/openapi.json")) | await _replies_without_schema(api)
            errors = await _errors_of_http(api)
            # Labels show only once there is a sample. The calls above have made all but this one.
            await eventually(lambda: api.metric("headstart_audits_total"), 20)
            metrics = await _metrics(api)
        metrics |= await _gpu_metrics(url)
    return {"routes": routes, "errors": errors, "redis": names, "metrics": metrics}


@asynccontextmanager
async def running(*arguments, probe="/healthz"):
    """Runs a server's command in a process of its own, and yields its URL."""
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    with servers.listening([sys.executable, "-m", "headstart", *arguments, "--port", port], port):
        async with calling(url) as api:

            async def answers():
                return (await api.send("GET", probe)).is_success

            await eventually(answers)
        yield url


async def _redis_names(api, url, prefix):
    ready, channel = (f"{prefix}:{{%5EGSPC}}:{part}" for part in ("ready", "pre-positions"))
    async with redis.asyncio.Redis.from_url(url) as client, client.pubsub() as listener:
        await listener.subscribe(channel)
        await listener.get_message(timeout=60)
        await api.ok("PUT", path(SESSION), PROFILE)
        await api.push(SESSION, bars([10, 11, 12, 13]))
        header = await client.hget(ready, "header")
        # All that was published by now arrives before the reply to this.
        await listener.ping()
        message = await listener.get_message(timeout=60)
    items = of_value(f"{ready} header", json.loads(header)) if header else {}
    return items | (of_value(channel, json.loads(message["data"])) if message["type"] == "message" else {})


def _routes(document):
    items = {}
    for route, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {route}"
            items[name] = {}
            inputs = [(f"{each['in']}:{each['name']}", each, each) for each in operation.get("parameters", ())]
            if body := operation.get("requestBody"):
                inputs.append(("body", body["content"]["application/json"], body))
            for word, holder, rules in inputs:
                items |= of_schema(
                    f"{name} {word}", holder["schema"], document, sent=True, required=rules.get("required")
                )
            for content in operation["responses"].get("200", {}).get("content", {}).values():
                items |= of_schema(f"{name} reply", content["schema"], document, sent=False)
    return items


async def _replies_without_schema(api):
    items = {}
    for method, route, body in [
        ("GET", "/healthz", None),
        ("GET", "/readyz", None),
        ("GET", "/v1/models", None),
        ("POST", "/v1/chat/completions", CHAT),
        ("POST", "/v1/chat/completions", CHAT | {"model": "any"}),
    ]:
        items |= of_value(f"{method} {route} sample", (await api.send(method, route, body)).json())
    query = {"question": "Why?", "max_tokens": 2, "stream": True}
    async with api.http.stream("POST", path(SESSION, "query"), json=query) as response:
        async for event in httpx2.EventSource(response):
            items |= of_value(f"POST /v1/sessions/{{id}}/query event:{event.event}", event.json())
    return items


async def _errors_of_http(api):
    """These codes have no class in the client."""
    items = {}
    for response in [
        await api.send("PATCH", "/v1/sessions"),
        await api.http.put(path(SESSION), content=b'"\xff"'),
    ]:
        items[response.json()["error"]["code"]] = {"status": response.status_code}
        items |= of_value("reply", response.json())
    return items


async def _metrics(api, prefix="headstart_"):
    items = {}
    for family in text_string_to_metric_families((await api.send("GET", "/metrics")).text):
        if family.name.startswith(prefix) and not family.name.endswith("_created"):
            items[family.name] = {"type": family.type}
            items |= {f"{family.name} {label}": {} for sample in family.samples for label in sample.labels}
    return items


async def _gpu_metrics(redis_url):
    """Only the commands report GPUs, so this runs one with a stand-in for NVML."""
    search_path = [str(Path(__file__).with_name("fake_nvml")), *filter(None, [os.environ.get("PYTHONPATH")])]
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(search_path)):
        async with running("gateway", "--redis", redis_url) as url, calling(url) as api:
            return await _metrics(api, "headstart_gpu_")
