"""Registered questions and their label queues, in a running server."""

import asyncio
import csv
import io
import threading

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.infra.settings import ModelSettings
from headstart.infra.store.database import peek_table
from headstart.lessons.rules import heads
from headstart.lessons.service import tutor
from headstart.lessons.stored.states import States
from headstart.lessons.teaching import news_model
from headstart.lessons.teaching.news_model import NewsModel
from headstart.schemas.config import Config
from headstart.sessions.answers import covers
from tests.support.api import CONFIG, PATIENCE_SECONDS, calling, eventually, path, serving
from tests.support.lessons import save_lesson
from tests.support.models import reference, save_tiny_model
from tests.support.news import NEWS, label_of, tweets, wire
from tests.support.receiver import receiving

QUESTION = "/v1/questions/news"
EXAMPLES = {choice: [e["text"] for e in wire(40, 9000) if label_of(e["text"]) == choice] for choice in NEWS["choices"]}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Its states depend on the headline enough for a head to learn one word."""
    return save_tiny_model(tmp_path_factory.mktemp("reader"), num_hidden_layers=4, initializer_range=0.05)


async def feed(api, records, session="ACME"):
    await api.ok("PUT", path(session), {})
    await api.push(session, records, wait=False)


async def answers(api, session="ACME"):
    """Waits until every story is judged."""

    async def judged():
        stories = (await api.ok("GET", path(session, "stories") + "?limit=5000"))["stories"]
        return all("news" in each["answers"] for each in stories) and stories

    return [{"id": each["id"], "text": each["text"], **each["answers"]["news"]} for each in await eventually(judged)]


async def label_until(api, done, most=400):
    for _ in range(most // 25):
        queue = await api.ok("GET", f"{QUESTION}/queue?limit=25")
        if done(queue["status"]):
            return queue["status"]
        for item in queue["items"]:
            await api.ok("PUT", f"{QUESTION}/labels/{item['id']}", {"label": label_of(item["text"])})
    raise AssertionError(queue["status"])


def cli(api, *arguments, status=0, typed=None):
    def run():
        result = CliRunner().invoke(main, [*map(str, arguments), "--url", api.url], typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return asyncio.to_thread(run)


async def test_a_question_reaches_every_session_also_later_ones_and_leaves_their_own(either_api):
    api, own = either_api, {"expression": "close * 2"}
    for session in ("OLD", "OWN"):
        await api.create(session)
    await api.ok("PUT", path("OWN", "standing", "last"), own)
    await api.ok("PUT", "/v1/questions/last", {"expression": "close"})
    await api.ok("PUT", "/v1/questions/few", {"expression": "close", "sessions": ["NEW"]})
    await api.create("NEW")

    async def held():
        listed = {each: (await api.ok("GET", path(each, "standing")))["standing"] for each in ("OLD", "OWN", "NEW")}
        return {each: {one["name"]: one["expression"] for one in found} for each, found in listed.items()}

    assert await held() == {
        "OLD": {"last": "close"},
        "OWN": {"last": "close * 2"},
        "NEW": {"last": "close", "few": "close"},
    }
    await api.ok("DELETE", "/v1/questions/last")
    assert await held() == {"OLD": {}, "OWN": {"last": "close * 2"}, "NEW": {"few": "close"}}
    assert [each["name"] for each in (await api.ok("GET", "/v1/questions"))["questions"]] == ["few"]


async def test_bad_requests_say_what_is_wrong(api):
    await api.ok("PUT", QUESTION, NEWS)
    await api.ok("PUT", "/v1/questions/last", {"expression": "close"})
    for method, route, body, status, said in [
        ("PUT", "/v1/questions/again", NEWS | {"question": "good news"}, 422, "registered already, as 'news'"),
        ("PUT", QUESTION, NEWS | {"certify": ["awful"]}, 422, "'awful' is not one of good, bad"),
        ("PUT", QUESTION, NEWS | {"starter": "sentiment"}, 422, "have good, bad, neutral"),
        ("PUT", QUESTION, NEWS | {"examples": {"good": ["Up"]}}, 422, "at least two choices"),
        ("PUT", QUESTION, {"expression": "close >"}, 422, ""),
        ("PUT", QUESTION, {"expression": "close", "risk": 0.2}, 422, "about a headline"),
        ("GET", "/v1/questions/none/queue", None, 404, "no question"),
        ("GET", "/v1/questions/last/queue", None, 422, "not about headlines"),
        ("GET", f"{QUESTION}/queue?limit=101", None, 422, "limit"),
        ("PUT", f"{QUESTION}/labels/abc", {"label": "awful"}, 422, "one of good, bad"),
        ("PUT", f"{QUESTION}/labels/abc", {"label": "bad"}, 404, "no item or story"),
        ("POST", f"{QUESTION}/certify", {"rows": [{"text": "Up", "label": "good"}]}, 422, "no lesson to certify"),
    ]:
        found, _, message = await api.error(method, route, body)
        assert (found, said in message) == (status, True), message
    queue = await api.ok("GET", f"{QUESTION}/queue")
    assert (queue["items"], "no stories to label" in queue["status"]["message"]) == ([], True)


async def test_any_story_is_marked_and_labels_are_changed_listed_exported_and_removed(either_api):
    api = either_api
    await api.ok("PUT", QUESTION, NEWS)
    shared = {"time": wire(1)[0]["time"], "text": "=Rates held, again"}
    await feed(api, [shared, *wire(3, 1)])
    await feed(api, [shared], "ZEN")
    first, second, *_ = await answers(api)
    await api.ok("GET", QUESTION)
    assert "ACME, ZEN" in (await api.error("PUT", f"{QUESTION}/labels/{first['id']}", {"label": "bad"}))[2]
    await api.ok("PUT", f"{QUESTION}/labels/{first['id']}", {"label": "bad", "session": "ZEN"})
    for label in ("bad", "good"):
        marked = await api.ok("PUT", f"{QUESTION}/labels/{second['id']}", {"label": label})
    page = await api.ok("GET", f"{QUESTION}/labels?limit=1")
    labels = page["labels"] + (await api.ok("GET", f"{QUESTION}/labels?next={page['next']}"))["labels"]
    assert sorted((each["symbol"], each["label"]) for each in labels) == [("ACME", "good"), ("ZEN", "bad")]
    rows = csv.DictReader(io.StringIO((await api.send("GET", f"{QUESTION}/labels?format=csv")).text))
    assert [row["text"] for row in rows] == ["'=Rates held, again", second["text"]]
    await api.ok("DELETE", f"{QUESTION}/labels/{marked['id']}")
    assert (await api.ok("GET", QUESTION))["status"]["labels"] == 1


async def test_typed_examples_give_a_judge_at_once_and_no_story_gets_a_guess_meanwhile(tmp_path, reader, stall):
    async with serving(tmp_path, reader, cells=40_000) as api:
        with stall():
            added = await api.ok("PUT", QUESTION, NEWS | {"examples": EXAMPLES})
            assert added["status"]["stage"] == "preparing"
            await feed(api, wire(30))
        found = await answers(api)
        assert {each["reason"] for each in found} == {covers.UNCHECKED}
        assert sum(each["answer"] == label_of(each["text"]) for each in found) >= 27
        asked = await api.ask("ACME", **NEWS | {"question": "good news"}, explain=True)
        assert (asked["gap"], asked["prompt"].endswith("For ACME, this news is")) == (
            pytest.approx(found[-1]["gap"]),
            True,
        )


async def test_a_status_does_not_displace_what_a_request_for_items_waits_for(tmp_path, reader, stall, monkeypatch):
    async with serving(tmp_path, reader, cells=40_000) as api:

        async def status():
            return (await api.ok("GET", QUESTION))["status"]

        async def reading():
            return (await status())["reading"]

        async def prepared():
            return (await status())["lesson"]

        await feed(api, wire(300))
        await api.ok("PUT", QUESTION, NEWS | {"examples": EXAMPLES})
        await eventually(prepared)
        with stall():
            monkeypatch.setattr(tutor, "WAIT_SECONDS", 0)
            needed = (await api.ok("GET", f"{QUESTION}/queue?limit=1"))["status"]["reading"]
            monkeypatch.setattr(tutor, "WAIT_SECONDS", PATIENCE_SECONDS)
            waiting = asyncio.create_task(api.ok("GET", f"{QUESTION}/queue?limit=1"))
            assert await eventually(reading) == await reading() == needed
        assert len((await waiting)["items"]) == 1
        assert ((await status())["taught_on"], await reading()) == ({"labels": 0, "typed": 40, "starter": 0}, 0)


@pytest.mark.slow
async def test_the_queue_certifies_a_choice_on_this_feed_alone_and_an_alert_hears_when_that_ends(tmp_path, reader):
    alert = {"when": 'answer("news") == "bad" and certified("news")'}
    async with receiving() as receiver:
        settings = {"cells": 40_000, "allow_webhook": (receiver.host,), "config": CONFIG, "api_key": "root-key"}
        async with serving(tmp_path, reader, **settings) as api:

            async def blocked():
                return (await api.ok("GET", "/v1/alerts/bad"))["blocked"]

            async def unblocked():
                return not await blocked()

            await feed(api, wire(700))
            await api.ok("PUT", QUESTION, NEWS | {"risk": 0.2})
            await api.ok("PUT", "/v1/alerts/bad", alert | {"webhook": receiver.url})
            assert "there can be none" in await eventually(blocked)
            status = await label_until(api, lambda status: status["choices"]["bad"]["certified"])
            assert not status["choices"]["good"]["certified"], "labels go first to the choice that an alert reads"
            await eventually(unblocked)
            async with calling(api.url, "acme") as other, calling(api.url, "reader") as read_only:
                assert (await other.error("GET", f"{QUESTION}/labels"))[0] == 404
                assert (await read_only.ok("GET", "/v1/alerts/bad"))["webhook"] == f"http://{receiver.host}"
                assert [(await each.send("GET", "/metrics")).status_code for each in (other, read_only)] == [403, 200]

        async with serving(tmp_path, reader, **settings) as api:
            tokens = await api.metric("headstart_tokens_total")
            assert (await api.ok("GET", QUESTION))["status"]["choices"]["bad"]["certified"]
            await feed(api, [*wire(60, 700), {"time": wire(1, 760)[0]["time"], "text": "asdf qwer zxcv"}], "ZEN")
            *found, noise = await answers(api, "ZEN")
            certified = [each for each in found if each["basis"] == "certified"]
            assert {(each["answer"], label_of(each["text"]), each["risk_bound"]) for each in certified} == {
                ("bad", "bad", 0.2)
            }
            assert noise["basis"] == "unverified"
            assert await api.metric("headstart_tokens_total") - tokens < 70 * 100, (
                "the labelled ones are not read again"
            )
            for session in ("ACME", "ZEN"):
                await api.push(session, tweets(30, 800), wait=False)
            assert {each["basis"] for each in (await answers(api, "ZEN"))[-30:]} == {"unverified"}
            (notice,) = await receiver.until_taken(1)
            assert (notice["kind"], notice["name"], covers.UNLIKE in notice["reason"]) == ("alert_blocked", "bad", True)
            assert await blocked() == notice["reason"]
        assert len(receiver.received) == 1


async def test_an_alert_whose_question_is_removed_says_so_once(api, tmp_path):
    await api.create()
    await api.ok("PUT", "/v1/questions/last", {"expression": "close"})
    await api.ok("PUT", "/v1/alerts/high", {"when": 'value("last") > 1e9'})
    await api.ok("PUT", "/v1/alerts/either", {"when": 'value("last") > 1e9 or close > 1e9'})
    await eventually(lambda: "high" in peek_table(tmp_path, "alert-health"))
    async with api.listen("alerts=only") as next_event:
        await api.ok("DELETE", "/v1/questions/last")
        event = await next_event()
    assert (event["kind"], event["name"], "no such question" in event["reason"]) == ("alert_blocked", "high", True)
    listed = (await api.ok("GET", "/v1/alerts"))["alerts"]
    assert {each["name"]: each["blocked"] for each in listed} == {"high": event["reason"], "either": None}


async def test_the_terminal_labels_lists_and_certifies_a_sessions_own_question(tmp_path, reader):
    async with serving(tmp_path, reader, cells=40_000) as api:
        await feed(api, wire(30, 8000))
        await api.ok("PUT", path("ACME", "standing", "news"), NEWS)
        said = await cli(api, "label", "news", typed="g\nwhat\n2\n<\n1\n?\n.\n")
        assert ("Registering news for the 1 session" in said, "Type one of good, bad" in said) == (True, True)
        exported = list(csv.DictReader(io.StringIO(await cli(api, "labels", "export", "news"))))
        assert [row["label"] for row in exported] == ["good", "good"]
        await cli(api, "labels", "remove", "news", *(row["id"] for row in exported))
        examples = [f"--example={choice}={text}" for choice, texts in EXAMPLES.items() for text in texts]
        added = await cli(
            api, "standing", "add", "*", "news", "Good news?", "--choices=good,bad", "--risk=0.3", *examples
        )
        assert "Nothing is certified yet" in added

        def sample(records, label):
            (file := tmp_path / "sample.csv").write_text("".join(f"{label(e['text'])},{e['text']}\n" for e in records))
            return file

        taught = [{"text": text} for texts in EXAMPLES.values() for text in texts]
        assert "did not teach the lesson" in await cli(api, "certify", "news", sample(taught, label_of), status=1)
        assert "'bad' passed" in await cli(api, "certify", "news", sample(wire(120, 100), label_of))
        assert (await api.ask("ACME", **NEWS))["reason"] in (None, covers.UNSURE)
        assert "Certified: 'good' at 30%, 'bad' at 30%" in await cli(api, "labels", "list", "news")


async def test_a_lesson_belongs_to_its_tenant(tmp_path, tiny, tiny_model):
    save_lesson(tiny_model, tmp_path, NEWS, tenant="acme")
    async with serving(tmp_path, tiny, config=CONFIG, api_key="root-key") as api:
        for key, taught in (("acme", True), ("zenith", False), ("root-key", False)):
            async with calling(api.url, key) as caller:
                await feed(caller, wire(1))
                assert len((await caller.ok("GET", "/v1/lessons"))["lessons"]) == taught
                assert ("so it is a guess" not in (await caller.ask("ACME", **NEWS))["reason"]) == taught


async def test_bars_are_answered_while_the_news_model_loads_and_then_it_judges(tmp_path, tiny, reader, monkeypatch):
    load, may_load, loads = NewsModel.load, threading.Event(), []
    monkeypatch.setattr(news_model, "POOL_MB", 8)
    monkeypatch.setattr(NewsModel, "load", lambda *given: loads.append(1) or (may_load.wait(120) and load(*given)))
    async with serving(tmp_path, tiny, news_model=reader) as api:
        await api.create("ACME")
        assert not loads
        added = await api.ok("PUT", QUESTION, NEWS | {"examples": EXAMPLES})
        assert (added["status"]["stage"], "Loading" in added["status"]["message"]) == ("preparing", True)
        await api.push("ACME", wire(20, 1000), wait=False)
        assert (await api.ask("ACME"))["answer"] in ("up", "down")
        may_load.set()
        assert sum(each["answer"] == label_of(each["text"]) for each in await answers(api)) >= 18
        assert (len(loads), await api.metric("headstart_tokens_total", priority="news") > 0) == (1, True)


async def test_a_news_model_that_cannot_be_loaded_is_reported_and_stories_are_still_judged(tmp_path, tiny):
    async with serving(tmp_path, tiny, news_model="./none") as api:
        await api.ok("PUT", QUESTION, NEWS | {"examples": EXAMPLES})
        await feed(api, wire(1))
        assert "so it is a guess" in (await answers(api))[0]["reason"]
        status = (await api.ok("GET", f"{QUESTION}/queue"))["status"]
        assert (status["stage"], "no such folder" in status["message"]) == ("failed", True)


def test_a_model_that_is_cut_short_gives_the_states_of_the_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(news_model, "POOL_MB", 2)
    folder = save_tiny_model(tmp_path / "deep", num_hidden_layers=10, initializer_range=0.1)
    news, story, read = NewsModel.load(folder, ModelSettings()), ("Rates held", "ACME"), []
    assert (news.depth, len(news.model.runner.pool.keys)) == (7, 8)
    reader = news.reader("Good news?", ["good", "bad"])
    (state,) = news.read(reader, [story], States(tmp_path), read.append)
    job = news.job(reader, story, 0)
    with torch.inference_mode():
        hidden = reference(folder)(torch.tensor([job.trunk + job.branches[0].tokens]), output_hidden_states=True)
    np.testing.assert_allclose(state, heads.kept(hidden.hidden_states[7][0, -1].numpy()), atol=5e-3)
    assert (news.read(reader, [story], States(tmp_path), read.append)[0] == state).all()
    assert read == [0, 1, 1], "the second time, it was read already"


@pytest.mark.parametrize(("gib", "size"), [(16, "1.7B"), (4, "360M"), (2, None)])
def test_a_machine_short_of_memory_gets_a_smaller_model_and_is_told(monkeypatch, caplog, gib, size):
    monkeypatch.setattr(news_model, "memory_gib", lambda: gib)
    monkeypatch.setattr(news_model, "best_device", lambda: torch.device("cpu"))
    assert news_model.separate_name(ModelSettings()) == (size and f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    assert ("--news-model" in caplog.text) == (size != "1.7B")
    assert news_model.separate_name(ModelSettings("mine")) is None


async def test_the_config_file_registers_a_question(tmp_path, reader):
    config = Config(questions={"news": NEWS | {"examples": EXAMPLES}})
    async with serving(tmp_path, reader, config=config) as api:
        await feed(api, wire(3))
        assert [each["reason"] for each in await answers(api)] == [covers.UNCHECKED] * 3
