"""`teach` and `lessons`, on a tiny model and a task that one word decides."""

import asyncio
import json
import random
import threading
import zipfile
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import redis
import torch
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.engine.teaching import training
from headstart.lessons.teaching import teacher
from tests.support.api import eventually, path, serving
from tests.support.data import START, random_walk, write_bars
from tests.support.models import save_tiny_model

QUESTION = "--question", "Good news?", "--choices", "good,bad", "--risk", 0.2
NEWS = {"question": "Good news?", "choices": ["good", "bad"], "about": "headline"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), num_hidden_layers=4, initializer_range=0.05)


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, status=0, data_dir=tmp_path):
        result = CliRunner().invoke(main, [*map(str, arguments), "--data-dir", str(data_dir)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


@pytest.fixture
def teach(run, model):
    return lambda *arguments, **options: run("teach", *arguments, "--model", model, "--pool-mb", 8, **options)


def headlines(tmp_path, count=400, label=lambda rising, _: "good" if rising else "bad"):
    draws, lines = random.Random(0), ["text,label"]
    for number in range(count):
        text = f"{draws.randrange(999)} {draws.randrange(999)} {'rising' if number % 2 else 'falling'}"
        lines.append(f"{text},{label(number % 2, draws)}")
    (file := tmp_path / "news.csv").write_text("\n".join(lines))
    return file


def listed(run, **options):
    return list(map(json.loads, run("lessons", "list", "--json", **options).splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adapter", "head"])
async def test_a_running_server_takes_up_a_lesson_and_its_feedback_feeds_the_next(tmp_path, model, run, teach, kind):
    async with serving(tmp_path, model) as api:
        await api.ok("PUT", path("ACME"), {})
        await api.ok("PUT", path("ACME", "standing", "news"), NEWS)
        await api.push("ACME", [{"time": START + n, "text": f"512 {700 + n} falling"} for n in range(20)])
        report = await asyncio.to_thread(teach, headlines(tmp_path), *QUESTION, "--kind", kind)
        for part in ("the lesson", "word counts", "the commonest class", "recall", "bad: certified on"):
            assert part in report
        assert ("the untaught model" in report, "a head on" in report) == (kind == "adapter", kind == "head")

        async def certified():
            answer = await api.ask("ACME", **NEWS)
            return answer["basis"] == "certified" and answer

        answer = await eventually(certified)
        assert (answer["answer"], answer["risk_bound"]) == ("bad", 0.2)
        await api.ok("POST", path("ACME", "feedback"), {"name": "news", "version": answer["version"], "label": "bad"})
        (first,) = await asyncio.to_thread(listed, run)
        shown = await asyncio.to_thread(run, "lessons", "show", first["id"][:6])
        assert ("kept on 1 example" in shown, "checked 0 certified answer(s), and 0 were wrong" in shown) == (
            True,
            True,
        )
        assert "1 of them from feedback" in await asyncio.to_thread(
            teach, headlines(tmp_path), *QUESTION, "--kind", kind, "--replace"
        )
    (second,) = await asyncio.to_thread(listed, run)
    assert second["id"] != first["id"]
    suffixes = {each.suffix for each in (tmp_path / "lessons" / second["id"]).iterdir()}
    assert suffixes == ({".json", ".safetensors"} if kind == "adapter" else {".json"})


@pytest.mark.slow
def test_a_lesson_about_the_window_learns_from_a_rule_in_float32_too(tmp_path, teach, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    (profile := tmp_path / "profile.json").write_text('{"window": 2}')
    bars = write_bars(tmp_path / "bars.jsonl", random_walk(900))
    report = teach(bars, "--question", "Up or down?", "--profile", profile, "--risk", 0.2, "--windows", 400)
    assert ("Which way did the price go? (up, down), about the window" in report, "up: certified on" in report) == (
        True,
        True,
    )


@pytest.mark.slow
def test_a_lesson_takes_its_labels_from_an_expression(tmp_path, run, teach):
    (profile := tmp_path / "profile.json").write_text('{"window": 2}')
    asked = write_bars(tmp_path / "bars.jsonl", random_walk(900)), "--question", "Any gain?", "--profile", profile
    for when, choices, status, cause in [
        ("close > clos[1]", "no,yes", 1, "at character 9"),
        ('certified("news")', "no,yes", 1, "no standing answers"),
        ("high > 0", "no,yes", 1, "has no high"),
        ("close > 0", "no,yes", 1, "every example is labelled 'yes'"),
        ("close > 0", "a,b,c", 2, "two choices"),
    ]:
        assert cause in teach(*asked, "--when", when, "--choices", choices, "--risk", 0.2, status=status)
    report = teach(*asked, "--when", "close > close[1]", "--choices", "gain,loss", "--risk", 0.2, "--windows", 400)
    assert "A window is 'gain' where the expression is true" in report
    (lesson,) = (json.loads(run("lessons", "show", each["id"], "--json")) for each in listed(run))
    assert (lesson["labels"], lesson["when"]) == ("expression", "close > close[1]")


@pytest.mark.slow
def test_a_lesson_no_better_than_the_commonest_class_or_interrupted_changes_nothing(tmp_path, run, teach, monkeypatch):
    teach(headlines(tmp_path), *QUESTION)
    before = listed(run)
    noise = headlines(tmp_path, 200, lambda _, draws: draws.choice(["good", "good", "bad"]))
    assert "does not go live" in teach(noise, *QUESTION, status=1)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training._Features, "__call__", interrupt)
    assert "No lesson was changed" in teach(noise, *QUESTION, "--kind", "adapter", status=130)
    assert listed(run) == before


@pytest.mark.slow
def test_a_small_file_gives_a_head_which_replaces_a_certified_lesson_only_on_request(tmp_path, run, teach):
    teach(headlines(tmp_path), *QUESTION)
    before, small = listed(run), headlines(tmp_path, 80)
    assert "the one in use stays, as it is certified" in teach(small, *QUESTION, status=1)
    assert listed(run) == before
    report = teach(small, *QUESTION, "--replace")
    assert ("Trained on 80 examples" in report, "too few rows to spare" in report) == (True, True)
    assert [each["certificate"] for each in listed(run)] == ["not certified"]
    assert [json.loads(each.read_text())["taught_from"] for each in tmp_path.glob("lessons/*/*.json")] == [["news.csv"]]
    teach(small, *QUESTION, "--tenant", "acme")
    assert len(listed(run)) == len(run("lessons", "list", "--json", "--tenant", "acme").splitlines()) == 1


@pytest.mark.slow
def test_a_large_file_tries_both_kinds(tmp_path, run, teach, monkeypatch):
    monkeypatch.setattr("headstart.cli.teach.ROWS_FOR_AN_ADAPTER", 400)
    assert "a head was right on" in teach(headlines(tmp_path), *QUESTION)
    assert len(listed(run)) == 1


@pytest.mark.slow
def test_a_withdrawn_lesson_is_still_withdrawn_where_it_is_imported(tmp_path, run, teach, redis_url):
    teach(headlines(tmp_path), *QUESTION)
    lesson = json.loads(run("lessons", "show", (name := listed(run)[0]["id"]), "--json"))
    with redis.Redis.from_url(redis_url) as client:
        created = datetime.fromisoformat(lesson["created"]).isoformat()
        client.hset("headstart:v1:shut-gates", f"{lesson['key']}@{created}", "it erred")
    run("lessons", "export", name, exported := tmp_path / "lesson.zip", "--redis", redis_url)
    run("lessons", "import", exported, data_dir=(elsewhere := tmp_path / "elsewhere"))
    assert [(each["id"], each["certificate"]) for each in listed(run, data_dir=elsewhere)] == [(name, "withdrawn")]


@pytest.mark.parametrize(
    ("count", "label", "more", "cause"),
    [
        (0, "good", (), "too few rows"),
        (20, "good", (), "too few rows"),
        (50, "good", ("--kind", "adapter"), "too few rows"),
        (400, "awful", (), "line 2: label: 'awful' is not one of good, bad"),
        (400, "good", (), "every example is labelled 'good'"),
        (400, "good", ("--about", "window"), "needs --labels, --rule, --when or --teacher"),
        (400, "good", ("--teacher", "127.0.0.1:9"), "give a URL"),
    ],
)
def test_bad_examples_are_refused_before_the_model_is_loaded(tmp_path, count, label, more, cause):
    arguments = (
        "teach",
        headlines(tmp_path, count, lambda *_: label),
        *QUESTION,
        *more,
        "--model",
        "./none",
        "--data-dir",
        tmp_path,
    )
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert (result.exit_code > 0, cause in result.output) == (True, True), result.output


def test_a_model_that_cannot_be_taught_is_refused_before_the_teacher_is_asked(tmp_path, run, monkeypatch):
    monkeypatch.setattr(teacher.Teacher, "label", lambda *_: pytest.fail("the teacher was paid"))
    model = "--model", save_tiny_model(tmp_path / "model", "gpt2"), "--pool-mb", 8
    labels = "--teacher", "http://127.0.0.1:1", "--teacher-model", "big"
    assert "cannot be taught" in run(
        "teach", headlines(tmp_path), *QUESTION, "--kind", "adapter", *model, *labels, status=1
    )


@pytest.mark.slow
def test_a_teachers_labels_are_paid_for_once_across_a_failure(tmp_path, teach, monkeypatch):
    answered, allowed = [], 150

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"data": [{"id": "big"}]})

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            if len(answered) >= allowed or self.headers["Authorization"] != "Bearer secret":
                return self.reply(503, {"error": "busy"})
            answered.append(asked)
            said = "<think>good or bad?</think>" + ("Good." if "rising" in asked else "It is not good, but **bad**")
            return self.reply(200, {"choices": [{"message": {"content": said}}]})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr(teacher, "RETRY_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments = (
            headlines(tmp_path, label=lambda *_: ""),
            *QUESTION,
            "--teacher",
            f"http://127.0.0.1:{server.server_port}",
            "--teacher-key",
            "secret",
        )
        assert "replied 503" in teach(*arguments, status=1)
        allowed = 1000
        report = teach(*arguments)
        server.shutdown()
    assert "The labels are those of big: this certifies agreement with that model" in report
    assert 400 <= len(answered) <= 400 + 2 * teacher.AT_ONCE


@pytest.mark.slow
def test_lessons_and_calibrations_are_exported_imported_and_removed(tmp_path, model, run, teach, redis_url):
    teach(headlines(tmp_path), *QUESTION, "--kind", "adapter")
    (profile := tmp_path / "profile.json").write_text('{"window": 4}')
    run(
        "calibrate",
        write_bars(tmp_path / "bars.jsonl", random_walk(99)),
        "--profile",
        profile,
        "--model",
        model,
        "--pool-mb",
        8,
    )
    mine, elsewhere = listed(run), tmp_path / "elsewhere"
    assert [(each["kind"], each["certificate"]) for each in mine] == [
        ("lesson", "20% risk"),
        ("calibration", "not certified"),
    ]
    for each in mine:
        run("lessons", "export", each["id"], exported := tmp_path / f"{each['kind']}.zip")
        assert "exists" in run("lessons", "export", each["id"], exported, status=1)
        run("lessons", "import", exported, "--redis", redis_url, data_dir=elsewhere)
    assert listed(run, data_dir=elsewhere) == mine
    assert mine[0]["id"] in run("lessons", "list", "--redis", redis_url, data_dir=tmp_path / "third")

    with zipfile.ZipFile(tmp_path / "lesson.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name) + b" " * name.startswith("head"))
    assert "not the ones that were certified" in run("lessons", "import", tmp_path / "bad.zip", status=1)
    assert "cannot import" in run("lessons", "import", profile, status=1)
    for each in mine:
        run("lessons", "remove", each["id"], "--redis", redis_url, data_dir=elsewhere)
    assert "There are none" in run("lessons", "list", "--redis", redis_url, data_dir=elsewhere)
    assert "no lessons or calibrations start with" in run("lessons", "show", "nothing", status=1)


def test_a_damaged_lesson_or_calibration_is_removed_by_its_name(tmp_path, run, redis_url):
    files = tmp_path / "calibrations" / "0123.json", tmp_path / "lessons" / "4567" / "lesson.json"
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("{")
    with redis.Redis.from_url(redis_url) as client:
        client.hset("headstart:v1:calibrations", "89ab", "{")
        for name in ("0123", "4567", "89ab"):
            assert f"Removed {name}." in run("lessons", "remove", name, "--redis", redis_url)
        assert not client.exists("headstart:v1:calibrations")
    assert not any(file.exists() for file in files)
    assert "no lessons or calibrations" in run("lessons", "remove", "..", status=1)
