"""The commands, as a user runs them."""

import json
import subprocess
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.client import Client
from headstart.local.processes import command, free_port, local_server
from headstart.schemas.profile import Profile
from headstart.sessions.answers import rules
from tests.support.data import bar, random_walk, write_bars


def run(*arguments, status=0, **environment):
    result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def url(data_dir, tiny):
    with local_server(["serve", "--model", tiny, "--pool-mb", 2, "--data-dir", data_dir]) as server:
        yield server.url


@pytest.fixture
def prices(tmp_path):
    return write_bars(tmp_path / "prices.jsonl", random_walk(900))


@pytest.mark.slow
def test_replay_ask_and_standing(url, prices, tmp_path):
    (profile := tmp_path / "profile.toml").write_text("window = 4\n[gate]\nthreshold = 0\n")
    assert (
        run("replay", prices, "--prefix", "a/", "--profile", profile, "--url", url).stdout == "a/WALK: 900 accepted\n"
    )
    assert "duplicates" in run("replay", prices, "--prefix", "a/", HEADSTART_URL=url).stdout
    run("standing", "add", "a/WALK", "high", "Is it high?", "--choices", "yes, no", "--url", url)
    with Client(url) as client:
        client.wait_until_ready("a/WALK", 3)
    trend = run("ask", "a/WALK", "--url", url)
    assert (trend.stdout in ("up\n", "down\n"), "fast path, version 3" in trend.stderr) == (True, True)
    answer = json.loads(run("ask", "a/WALK", "Is it high?", "--choices", "yes,no", "--json", "--url", url).stdout)
    assert answer["path"] == "standing"
    assert run("standing", "list", "a/WALK", "--url", url).stdout.split()[-3:] == [
        "yes,no",
        answer["answer"],
        "unverified",
    ]
    assert run("sessions", "--url", url).stdout.splitlines()[1].split()[:2] == ["a/WALK", "900"]
    run("standing", "remove", "a/WALK", "high", "--url", url)
    assert run("standing", "list", "a/WALK", "--json", "--url", url).stdout == ""


@pytest.mark.slow
def test_watch_prints_answers_as_they_come(url):
    with Client(url) as client:
        client.put_session("WATCHED", Profile(window=4))
        client.push("WATCHED", [bar(0), bar(1)])
        with subprocess.Popen(command("watch", "WATCHED", "--json", "--url", url), stdout=subprocess.PIPE) as watching:
            try:
                first = json.loads(watching.stdout.readline())
                client.push("WATCHED", [bar(2)])
                second = json.loads(watching.stdout.readline())
            finally:
                watching.terminate()
    assert [(event["kind"], event["version"]) for event in (first, second)] == [("answer", 2), ("answer", 3)]


def test_read_prints_what_replay_would_send(tmp_path):
    (file := tmp_path / "SPY.csv").write_text("Date,Close\n2024-03-04,2\n2024-03-01,1\n")
    assert run("read", file).stdout.splitlines()[0] == '{"symbol":"SPY","time":"2024-03-01T00:00:00Z","close":1.0}'


@pytest.mark.slow
def test_a_mistake_is_one_message_and_a_failing_status(url, prices, tmp_path, tiny):
    (typo := tmp_path / "typo.json").write_text('{"windw": 4}')
    nowhere, taken = f"127.0.0.1:{free_port()}", url.rsplit(":", 1)[1]
    calibrate = "calibrate", prices, "--data-dir", tmp_path, "--model", tiny
    mistakes = [
        (["ask", "NOBODY", "--url", url], "no session 'NOBODY'"),
        (["ask", "", "--url", url], "printable"),
        (["ask", "SPY", "--choices", "one", "--url", url], "choices"),
        (["ask", "SPY", "--url", nowhere], "cannot reach a server"),
        (["watch", "--url", nowhere], "cannot reach a server"),
        (["subscribe", "bars", "--url", url], "--kafka"),
        (["subscribe", "bars", "--profile", typo, "--url", url], "typo.json: windw"),
        (["replay", prices, "--kafka", nowhere, "--topic", "bars"], "cannot write to topic"),
        (["serve", "--port", taken, "--data-dir", tmp_path], "cannot listen"),
        (["serve", "--port", 0, "--data-dir", tmp_path, "--model", "./absent"], "no such folder"),
        (["gateway", "--port", 0, "--redis", f"redis://{nowhere}"], "Redis is unavailable"),
        ([*calibrate, "--risk", 0.02], "too little history"),
        ([*calibrate, "--redis", f"redis://{nowhere}"], "Redis is unavailable"),
    ]
    for arguments, named in mistakes:
        result = subprocess.run(command(*arguments), capture_output=True, text=True)
        assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (1, "", False), result.stderr
        assert named in result.stderr.splitlines()[-1]
    for usage in (["--rule", "volume"], ["--question", "Why?"], ["--choices", "a,b,c", "--rule", "range"]):
        run(*calibrate, *usage, status=2)


def test_every_option_has_an_environment_variable():
    def commands(group):
        for each in group.commands.values():
            yield from commands(each) if isinstance(each, click.Group) else [each]

    options = [each for command in commands(main) for each in command.params if isinstance(each, click.Option)]
    assert {each.envvar for each in options} == {
        "HEADSTART" + each.opts[0][1:].upper().replace("-", "_") for each in options
    }


@pytest.mark.slow
def test_a_random_model_earns_no_certificate_and_the_server_shuts_its_gate(url, data_dir, prices, tiny):
    flags = "--window", 6, "--risk", 0.05, "--model", tiny, "--pool-mb", 2, "--data-dir", data_dir
    output = run("calibrate", prices, *flags).stdout
    assert "The gate is shut, because no threshold passed: at a threshold of" in output
    page = Path(output.splitlines()[-1].removeprefix("Report: ")).read_text()
    assert all(part in page for part in ("<svg", "Always the majority class", "on down", "The gate is shut"))
    with Client(url) as client:
        client.put_session("SHUT", Profile(window=6))
        client.wait_until_ready("SHUT", client.push("SHUT", random_walk(9)).version)
        assert "no threshold could be certified" in client.session("SHUT").shut


def test_a_label_file_and_the_rule_that_it_copies_give_one_calibration(prices, tmp_path, tiny):
    bars, profile = random_walk(900), Profile(window=6)
    judged = [(bars[end - 1].time, rules.label("volume", bars[:end], profile)) for end in range(6, 901)]
    rows = [f"{time.isoformat()},{['<b>more', 'less'][label]}" for time, label in judged if label is not None]
    (label_file := tmp_path / "rules.csv").write_text("\n".join(["time,label", *rows]))
    flags = "--window", 6, "--model", tiny, "--pool-mb", 2, "--data-dir", tmp_path
    fitted = []
    for source in (["--rule", "volume"], ["--labels", label_file]):
        run("calibrate", prices, "--question", "<i>Volume?", "--choices", "<b>more,less", *source, *flags)
        (stored,) = (tmp_path / "calibrations").glob("*.json")
        fitted.append(json.loads(stored.read_text()))
    assert [each["labels"] for each in fitted] == ["volume", "file"]
    assert fitted[0]["question"] == fitted[1]["question"]
    assert not any(markup in stored.with_suffix(".html").read_text() for markup in ("<b>", "<i>"))


@pytest.mark.slow
def test_calibrate_takes_trades_and_headlines(tmp_path, tiny):
    walk = random_walk(300)
    (trades := tmp_path / "WALK.csv").write_text("".join(f"{b.time.timestamp():.0f},{b.close},1\n" for b in walk))
    (news := tmp_path / "news.csv").write_text("time,headline\n" + "".join(f"{b.time},Hi\n" for b in walk[::9]))
    run("calibrate", trades, news, "--window", 6, "--model", tiny, "--pool-mb", 2, "--data-dir", tmp_path)
    (saved,) = tmp_path.glob("calibrations/*.json")
    assert json.loads(saved.read_text())["headlines"] == {"count": 8, "tokens": 48}
