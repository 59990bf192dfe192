"""Records a release's folder. Run it once, on the release's commit: python -m tests.compatibility.record"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, chdir
from itertools import accumulate
from pathlib import Path

from tests.compatibility import FOLDER, scenario
from tests.compatibility.dumps import dump_data_dir, dump_redis
from tests.compatibility.tiny_model import save_model
from tests.support import servers
from tests.support.api import calling, eventually

# A calibration keeps the model's name, so a relative one keeps this machine's paths out of it.
MODEL = "tiny"
MODEL_OPTIONS = "--model", MODEL, "--pool-mb", "2"
CONFIG = f'[[keys]]\nkey = "{scenario.TENANT}"\ntenant = "{scenario.TENANT}"\nscopes = ["admin"]'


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


def calibrate(*options):
    trend = [sys.executable, "-m", "headstart", "calibrate", "history.jsonl", "--profile", "profile.json"]
    trend += ["--risk", "0.1", *MODEL_OPTIONS, *options]
    question = "--question", scenario.GAINED["question"], "--choices", ",".join(scenario.GAINED["choices"])
    subprocess.run(trend, check=True)
    subprocess.run([*trend, *question, "--rule", "trend"], check=True)


def write_inputs():
    draws = random.Random(0)
    closes = accumulate((draws.choice([-1.5, -0.25, 0.5, 1.25]) for _ in range(900)), initial=200)
    Path("history.jsonl").write_text("\n".join(map(json.dumps, scenario.bars(closes, symbol="WALK"))))
    Path("profile.json").write_text(json.dumps(scenario.PROFILE))
    Path("config.toml").write_text(CONFIG)


async def record_store(release, store, scratch, kafka, redis_url):
    topic = f"bars-{release.name}-{store}"
    options = ["--data-dir", store, *(["--redis", redis_url] if store == "redis" else [])]
    calibrate(*options)
    await servers.create_topics(kafka, {topic: 1})
    keys = "--config", "config.toml", "--api-key", scenario.KEY
    async with (
        running("serve", *MODEL_OPTIONS, *options, *keys, "--kafka", kafka, probe="/readyz") as url,
        calling(url, scenario.KEY) as api,
        calling(url, scenario.TENANT) as tenant,
    ):
        keyed = await scenario.use(api, tenant, kafka, topic)
        seen = {"default": await scenario.observe(api), "tenant": await scenario.observe(tenant)}
    if store == "redis":
        dump_redis(redis_url, release / "redis.json")
    else:
        dump_data_dir(scratch / store, release / "data")
    facts = {"topic": topic, "topic_id": await scenario.topic_id(scratch, topic), **keyed}
    write_lines(release / f"seen-{store}.json", seen | {"setup": facts})


def write_lines(path, sections):
    """Writes JSON with one line for each item of each section."""

    def lines(items):
        return ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in items.items())

    path.write_text(
        "{\n" + ",\n".join(f'"{name}": {{\n{lines(items)}\n}}' for name, items in sections.items()) + "\n}\n"
    )


def main():
    # Calibrations name the precision, and the tests run in float32.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=FOLDER, text=True).strip()
    (release := FOLDER / commit).mkdir()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        scratch = Path(folder)
        save_model(scratch / MODEL)
        write_inputs()
        with servers.kafka_broker(scratch / "kafka") as kafka, servers.redis_server(scratch) as redis_url:
            for store in scenario.STORES:
                asyncio.run(record_store(release, store, scratch, kafka, redis_url))


if __name__ == "__main__":
    main()
