"""`read` and `replay`, as a user runs them."""

import csv
import gzip
import json
import signal
import subprocess

import pytest

from headstart.client import Client
from headstart.local.processes import command, local_server
from headstart.schemas.queries import Query
from tests.headstart.cli.test_commands import run
from tests.support.data import START, random_walk, write_bars

STANDING = {"high": {"question": "Is it high?", "choices": ["=yes", "no"]}}


@pytest.fixture(scope="module")
def url(tmp_path_factory, tiny, kafka):
    flags = ["--model", tiny, "--pool-mb", 2, "--data-dir", tmp_path_factory.mktemp("data"), "--kafka", kafka]
    with local_server(["serve", *flags]) as server:
        yield server.url


@pytest.fixture
def files(tmp_path):
    (news := tmp_path / "news.csv").write_text(f"time,headline\n{START + 150},Rates held\n")
    (standing := tmp_path / "standing.json").write_text(json.dumps(STANDING))
    return [write_bars(tmp_path / f"{symbol}.jsonl", random_walk(4, symbol)) for symbol in "AB"] + [news], standing


def test_read_takes_a_compressed_stdin_and_keeps_its_notes_off_stdout():
    given = gzip.compress(b"Datum;Kurs\n11/5/2019;1,5\n")
    done = subprocess.run(command("read", "-", "--symbol", "DAX", "--dayfirst"), input=given, capture_output=True)
    assert done.stdout == b'{"symbol":"DAX","time":"2019-05-11T00:00:00Z","close":1.5}\n'
    assert b"stdin: numbers have a decimal comma" in done.stderr


def test_lockstep_writes_every_versions_answers_and_the_same_over_kafka(url, kafka, topic, files, tmp_path):
    paths, standing = files
    flags = ["--url", url, "--lockstep"]
    run("replay", *paths, *flags, "--prefix", "http/", "--standing", standing, "--output", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as written:
        rows = [row for row in csv.DictReader(written) if row["session"] == "http/A"]
    # The first bar has no trend yet, and the headline comes before the third bar closes.
    assert [row["name"] for row in rows] == ["high"] + ["", "high"] * 4
    assert [row["as_of"][14:16] for row in rows if row["name"]] == ["13", "14", "14", "15", "16"]
    assert {row["answer"] for row in rows if row["name"]} <= {"'=yes", "no"}
    assert "no subscription" in run("replay", *paths, *flags, "--kafka", kafka, "--topic", topic, status=1).stderr
    run("subscribe", topic, "--standing", standing, "--session-id", "kafka/{symbol}", "--url", url)
    printed = run("replay", *paths, *flags, "--kafka", kafka, "--topic", topic).stdout
    answers = [answer for answer in map(json.loads, printed.splitlines()) if answer["session"] == "kafka/A"]
    assert [each["probabilities"] for each in answers] == [
        pytest.approx(json.loads(row["probabilities"]), abs=1e-3) for row in rows
    ]


def test_replayed_trades_become_bars_and_lockstep_writes_only_when_one_closes(url, tmp_path):
    (trades := tmp_path / "T.csv").write_text("".join(f"{START + 40 + 20 * tick},{tick}.5,1\n" for tick in range(10)))
    printed = run("replay", trades, "--url", url, "--lockstep").stdout
    assert [json.loads(line)["version"] for line in printed.splitlines()] == [3, 4]
    with Client(url) as client:
        assert "first:\n2.5\n5.5\n8.5\n" in client.ask("T", Query(explain=True)).prompt


def test_ctrl_c_says_how_far_the_replay_got(url, files):
    replay = command(
        "replay", files[0][0], "--url", url, "--prefix", "slow/", "--speed", 0.01, "--lockstep", "--standing", files[1]
    )
    # A test run that was started in the background passes on an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(replay, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, inherited)
        try:
            assert json.loads(process.stdout.readline())["name"] == "high"
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in said) == (130, False)
    assert "slow/A: 1 accepted\nStopped after" in said


def test_flags_that_do_not_go_together_are_refused(files):
    prices = files[0][0]
    assert "--lockstep" in run("replay", prices, "--output", "out.csv", status=2).stderr
    assert "overwrite" in run("replay", prices, "--lockstep", "--output", prices, status=2).stderr
    assert "HEADSTART_KAFKA_PASSWORD" in run("serve", "--kafka", "127.0.0.1:1", "--kafka-user", "me", status=1).stderr
    assert "PEM" in run("serve", "--kafka", "127.0.0.1:1", "--kafka-ca", prices, status=1).stderr
    assert "regular expression" in run("subscribe", "--pattern", "*", status=1).stderr
