"""The config file, the log, the metrics, the doctor and the deployment files."""

import asyncio
import json
import logging
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import click
import pynvml
import pytest
import redis
import yaml
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.client import AsyncClient, HeadstartError
from headstart.infra.process import gpu, logs
from headstart.infra.settings_files import read_profile
from headstart.local.processes import free_port, local_redis, local_server
from headstart.schemas.config import Config
from tests.support.api import calling, serving
from tests.support.data import records
from tests.support.servers import create_topics

DEPLOY = Path(__file__).parents[2] / "infra" / "deploy"
DECLARED = (DEPLOY / "headstart.toml").read_text() + '[sessions."BTC/USD"]\nprofile = "minutes"\nstanding = ["range"]\n'


async def test_what_the_config_declares_is_made_once_and_again_after_a_flush(tmp_path, tiny, kafka, redis_url):
    settings = {"kafka": kafka, "redis": redis_url, "config": Config(**tomllib.loads(DECLARED))}
    for _ in range(2):
        async with serving(tmp_path, tiny, **settings) as api:
            session, subscription = await api.session("BTC/USD"), await api.ok("GET", "/v1/subscriptions/bars")
            assert (session["version"], session["standing"], list(subscription["standing"])) == (2, *[["range"]] * 2)
            assert session["profile"]["interval_s"] == subscription["profile"]["interval_s"] == 60
    async with serving(tmp_path, tiny, **settings) as api:
        with redis.Redis.from_url(redis_url) as client:
            client.flushall()
        await api.until("BTC/USD", lambda info: info["standing"])


async def test_a_damaged_session_stops_no_start_and_the_config_does_not_write_over_it(tmp_path, tiny, redis_url):
    settings = {"redis": redis_url, "config": Config(sessions={"BAD": {}, "GOOD": {}})}
    async with serving(tmp_path, tiny, **settings):
        pass
    with redis.Redis.from_url(redis_url) as store:
        store.hset("headstart:v1:{BAD}:state", "checkpoint", "{")
    async with serving(tmp_path, tiny, **settings) as api, AsyncClient(api.url) as client:
        assert [each.error and each.error.code for each in await client.sessions()] == ["session_damaged", None]
        with pytest.raises(HeadstartError, match="'BAD' is damaged"):
            await client.wait_until_ready("BAD", 1)
        listed = await asyncio.to_thread(CliRunner().invoke, main, ["sessions", "--url", api.url])
    assert "BAD: the checkpoint of session 'BAD' is damaged" in listed.stderr


async def test_a_declared_subscription_that_cannot_fit_the_model_is_named_at_the_start(tmp_path, tiny, kafka):
    config = Config(profiles={"long": {"window": 1000}}, subscriptions={"big": {"topics": ["a"], "profile": "long"}})
    with pytest.raises(HeadstartError, match=r"subscriptions\.big: with a full window"):
        async with serving(tmp_path, tiny, kafka=kafka, config=config):
            pass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[sessions.A]\nprofile = "typo"', "no [profiles.typo]"),
        ('[sessions.A]\nstanding = ["typo"]', "no [standing.typo]"),
        ("[profiles.a]\nwindw = 3", "profiles.a.windw"),
        ("[subscriptions.a]", "give at least one"),
        ('[[keys]]\nkey = "hunter2"', "keys.0.scopes"),
        ('[[keys]]\nkey = "hunter2"\nscopes = ["read"]\ntenant = "../x"', "keys.0.tenant"),
        ('key = "hunter2', "not valid TOML"),
    ],
)
def test_a_mistake_in_the_config_is_named_without_its_secrets(tmp_path, text, message):
    (file := tmp_path / "headstart.toml").write_text(text)
    result = CliRunner().invoke(main, ["serve", "--config", str(file)])
    assert (result.exit_code, message in result.stderr, "hunter2" in result.output) == (1, True, False), result.output


@pytest.mark.parametrize(("name", "encoding"), [("a.toml", "utf-8-sig"), ("a.conf", "utf-8"), ("a.toml", "utf-16")])
def test_a_command_can_take_its_profile_from_the_config(tmp_path, name, encoding):
    (tmp_path / name).write_text(DECLARED, encoding, newline="\r\n")
    assert read_profile(tmp_path / f"{name}#minutes").interval_s == 60


@pytest.mark.slow
async def test_the_log_is_json_lines_with_no_secret(tmp_path):
    with local_redis(tmp_path, "--requirepass", "redis-secret", "--appendfsync", "no") as url:
        flags = "--redis", url.replace("//", "//:redis-secret@"), "--api-key", "api-secret", "--log-format", "json"
        with local_server(["gateway", *flags], ready_path="/healthz") as server:
            async with calling(server.url, "api-secret") as api, calling(server.url, "wrong-secret") as stranger:
                assert [(await each.send("GET", "/v1/sessions")).status_code for each in (api, stranger)] == [200, 401]
            text = server.log.read_text()
    entries = [json.loads(line) for line in text.splitlines()]
    assert [entry["level"] for entry in entries if "appendfsync always" in entry["message"]] == ["warning"]
    assert "secret" not in text


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_cannot_forge_an_entry_and_a_library_cannot_leak_a_secret(log_format):
    error = ValueError("cannot reach redis://:hunter2@host\n2025 ERROR forged")
    record = logging.makeLogRecord({"msg": "%s", "args": (f"\x1b[2J{error}",), "exc_info": (ValueError, error, None)})
    written = logs.Formatter(log_format, ["hunter2"]).format(record)
    assert not re.search("hunter2|\x1b|\n[^ ]", written)
    assert written.count("forged") == 2


async def test_the_metrics_cover_latency_coverage_hit_rate_lag_and_cells_and_hold_no_users_text(api):
    wanted = {
        "answer_seconds_count": [{"path": "fast"}, {"path": "resume"}],
        "gate_decisions_total": [{"fired": "true"}],
        "pre_positions_consumed_total": [{}],
        "refusals_total": [{"code": "not_found"}],
    }

    async def read():
        return [await api.metric(f"headstart_{name}", **labels) for name in wanted for labels in wanted[name]]

    before, hostile = await read(), 'x"} 1 # y'
    await api.create(hostile, bars=0)
    await api.push(hostile, records(6))
    for mode in ("auto", "exact"):
        await api.ask(hostile, mode=mode)
    await api.send("GET", "/v1/sessions/NOBODY")
    assert [now - then for now, then in zip(await read(), before, strict=True)] == [1] * 5
    await api.until_metric("headstart_sessions", 1)
    text = (await api.send("GET", "/metrics")).text
    assert all(f"\nheadstart_{name} " in text for name in ("kafka_lag", "sessions_behind", "free_cells"))
    assert "# y" not in text


def test_a_gpu_reports_what_it_can(monkeypatch):
    def unsupported(_board):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(gpu, "boards", lambda: ["board"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=1, total=8))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    assert [[sample.value for sample in family.samples] for family in gpu.GpuMetrics().collect()] == [[1], [8], []]


def doctor(*arguments):
    result = CliRunner().invoke(main, ["doctor", *map(str, arguments)])
    return result.exit_code, result.stdout


def test_the_doctor_measures_a_sound_setup_and_warns_of_a_compacted_topic(tmp_path, tiny, kafka, redis_url, topic):
    asyncio.run(create_topics(kafka, {topic: 1}, {"cleanup.policy": "compact"}))
    (config := tmp_path / "c.toml").write_text(f'[subscriptions.s]\ntopics = ["{topic}", "typo"]')
    servers = "--redis", redis_url, "--kafka", kafka, "--config", config
    status, text = doctor("--model", tiny, "--pool-mb", 1, "--data-dir", tmp_path, *servers)
    assert status == 0, text
    assert all(part in text for part in ("cleanup.policy=delete", "'typo' does not exist", "`headstart calibrate`"))
    cells = int(re.search(r"a symbol (\d+) cells", text)[1])
    assert f" {8192 // cells} symbols with a bar every minute" in text


def test_the_doctor_says_how_to_mend_each_part(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    (file := tmp_path / "file").touch()
    status, text = doctor(
        "--model", tmp_path, "--data-dir", file / "x", "--redis", f"redis://{nowhere}", "--kafka", nowhere
    )
    failures = [line for line in text.splitlines() if line.startswith("FAIL")]
    assert status == 1
    assert all(
        flag in line for flag, line in zip(("--data-dir", "--redis", "--kafka", "--model"), failures, strict=True)
    )


def test_the_compose_file_runs_commands_and_settings_that_exist(monkeypatch):
    dockerfile, services = (DEPLOY / "Dockerfile").read_text(), yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    for name in ("worker", "gateway"):
        service = services["services"][name]
        variables = dict(re.findall(r"(HEADSTART_\w+)=(\S+)", dockerfile)) | service["environment"]
        passed_on = {variable for variable, value in variables.items() if value is None}
        assert passed_on == ({"HEADSTART_MODEL", "HEADSTART_QUANTIZE", "HF_TOKEN"} if name == "worker" else set())
        command = main.commands[service["command"][0]]
        assert variables.keys() - {"HEADSTART_DATA_DIR", "HF_TOKEN"} <= {option.envvar for option in command.params}
        for variable, value in variables.items():
            monkeypatch.setenv(variable, re.sub(r"\$\{\w+:-(.*)}", r"\1", value or ""))
        arguments = [each.replace("/etc", str(DEPLOY)) for each in service["command"][1:]]
        given = command.make_context(name, arguments, click.Context(main)).params
        assert (given["host"], given["redis"], list(given["config"].subscriptions)) == (
            "0.0.0.0",
            "redis://redis:6379",
            ["bars"],
        )
        assert given.get("pool_mb") == (2048 if name == "worker" else None)
        assert f" AS {service['build']['target']}\n" in dockerfile


def test_compose_gives_no_two_workers_one_gpu():
    workers = yaml.safe_load((DEPLOY / "compose.gpu.yaml").read_text())["services"].values()
    cards = [worker["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for worker in workers]
    assert cards == [["0"], ["1"]]
    # Compose refuses to scale a container that has a name.
    assert len({worker["container_name"] for worker in workers}) == 2


def test_compose_points_the_worker_at_vllm():
    services = yaml.safe_load((DEPLOY / "compose.vllm.yaml").read_text())["services"]
    ((variable, url),) = services["worker"]["environment"].items()
    assert variable in {option.envvar for option in main.commands["worker"].params}
    assert (url, "ports" in services["vllm"]) == ("http://vllm:8000", False)
    assert services["vllm"]["command"][0].startswith("${HEADSTART_MODEL:?")


def test_the_image_keeps_every_cache_in_its_volume():
    variables = dict(re.findall(r"(\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))
    assert all(variables[name].startswith("/data/") for name in ("HF_HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR"))
