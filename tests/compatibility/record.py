"""Records a release's folder. Run it once: python -m tests.compatibility.record [CHECKOUT]

CHECKOUT has the release's commit and its `.venv`. By default it is this one. Only its commands and its API are used.
"""

import asyncio
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import asynccontextmanager, chdir
from itertools import accumulate
from pathlib import Path

from tests.compatibility import FOLDER, desk, scenario
from tests.compatibility.dumps import dump_data_dir, dump_redis
from tests.compatibility.observation import observe
from tests.compatibility.tiny_lesson import WEIGHTS
from tests.compatibility.tiny_model import EMBEDDER, save_embedder, save_model
from tests.support import servers
from tests.support.api import calling, eventually
from tests.support.receiver import receiving

CHECKOUT = Path(sys.argv[1] if sys.argv[1:] else FOLDER.parents[2]).resolve()
HEADSTART = CHECKOUT / ".venv" / "bin" / "python", "-m", "headstart"
# A calibration keeps the model's name, so a relative one keeps this machine's paths out of it.
MODEL = "tiny"
MODEL_OPTIONS = "--model", MODEL, "--pool-mb", "2"
CONFIG = f'[[keys]]\nkey = "{scenario.TENANT}"\ntenant = "{scenario.TENANT}"\nscopes = ["admin"]'


def run(*arguments):
    subprocess.run([*HEADSTART, *arguments], check=True)


@asynccontextmanager
async def serving(*options):
    """Runs the release's server in a process of its own, and yields its URL."""
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    with servers.listening([*HEADSTART, "serve", *options, "--port", port], port):
        async with calling(url) as api:

            async def ready():
                return (await api.send("GET", "/readyz")).is_success

            await eventually(ready)
        yield url


def asking(query):
    return "--question", query["question"], "--choices", ",".join(query["choices"])


def calibrate(*options):
    trend = "calibrate", "history.jsonl", "--profile", "profile.json", "--risk", "0.1", *MODEL_OPTIONS, *options
    run(*trend)
    run(*trend, *asking(scenario.GAINED), "--rule", "trend")


def teach():
    """Writes lesson.zip: what the release taught, with weights that the tests can make again in place of its own."""
    run("teach", "labelled.jsonl", *asking(desk.NEWS), "--risk", "0.1", *MODEL_OPTIONS, "--data-dir", "taught")
    (folder,) = Path("taught/lessons").iterdir()
    files = {path.name: path.read_bytes() for path in folder.iterdir()} | WEIGHTS
    lesson = json.loads(files["lesson.json"])
    lesson["files"] |= {name: hashlib.sha256(content).hexdigest() for name, content in WEIGHTS.items()}
    with zipfile.ZipFile("lesson.zip", "x") as archive:
        for name, content in (files | {"lesson.json": json.dumps(lesson)}).items():
            archive.writestr(name, content)


def write_inputs():
    draws = random.Random(0)
    closes = accumulate((draws.choice([-1.5, -0.25, 0.5, 1.25]) for _ in range(900)), initial=200)
    Path("history.jsonl").write_text("\n".join(map(json.dumps, scenario.bars(closes, symbol="WALK"))))
    Path("profile.json").write_text(json.dumps(scenario.PROFILE))
    Path("config.toml").write_text(CONFIG)
    labelled = [
        {"text": "Sales {0}{1}%, profits {0}{2}%".format(sign, *draws.sample(range(10, 999), 2)), "label": label}
        for sign, label in [("+", "good"), ("-", "bad")] * 200
    ]
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, labelled)))


async def record_store(release, store, scratch, kafka, redis_url):
    topic = f"bars-{release.name}-{store}"
    options = ["--data-dir", store, *(["--redis", redis_url] if store == "redis" else [])]
    calibrate(*options)
    run("lessons", "import", "lesson.zip", *options)
    await servers.create_topics(kafka, {topic: 1})
    options += ["--config", "config.toml", "--api-key", scenario.KEY, "--kafka", kafka, "--embedding-model", EMBEDDER]
    began = time.time_ns() // 1000
    async with (
        receiving() as receiver,
        serving(*MODEL_OPTIONS, *options, "--allow-webhook", receiver.host) as url,
        calling(url, scenario.KEY) as api,
        calling(url, scenario.TENANT) as tenant,
    ):
        setup = await scenario.use(api, tenant, kafka, topic)
        setup |= {"secrets": await desk.use(api, tenant, receiver), "webhook_host": receiver.host}
        seen = {"default": await observe(api), "tenant": await observe(tenant)}
    setup |= {"microseconds": [began, time.time_ns() // 1000]}
    setup |= {"topic": topic, "topic_id": await scenario.topic_id(scratch, topic)}
    if store == "redis":
        dump_redis(redis_url, release / "redis.json")
    else:
        dump_data_dir(scratch / store, release / "data")
    write_lines(release / f"seen-{store}.json", seen | {"setup": setup})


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
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=CHECKOUT, text=True).strip()
    (release := FOLDER / commit).mkdir()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        scratch = Path(folder)
        save_model(scratch / MODEL)
        save_embedder(scratch / EMBEDDER)
        write_inputs()
        teach()
        with servers.kafka_broker(scratch / "kafka") as kafka, servers.redis_server(scratch) as redis_url:
            for store in scenario.STORES:
                asyncio.run(record_store(release, store, scratch, kafka, redis_url))


if __name__ == "__main__":
    main()
