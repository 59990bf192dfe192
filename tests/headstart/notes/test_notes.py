"""Notes through the API, on a tiny language model and the real embedding model."""

import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest
import redis

from headstart.client import AsyncClient
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.files.notes import read_notes
from headstart.notes import stored
from headstart.notes.service.embedder import Embedder
from headstart.notes.service.vector_index import VectorIndex
from headstart.schemas.errors import InvalidInput
from headstart.sessions.answers import basis
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.prompt.notes import Line
from tests.headstart.cli.test_commands import run
from tests.support.api import CONFIG, calling, eventually, path, serving
from tests.support.calls import count_calls
from tests.support.chat import user
from tests.support.models import assert_equals_fresh, save_tiny_model

CHAT = "/v1/chat/completions"
NOTES = {
    "earnings": {"text": "Quarterly results are due on Thursday.", "symbols": ["SPY"]},
    "theirs": {"text": "Quarterly results are due on Friday.", "symbols": ["QQQ"]},
    "position": {"text": "We hold a long position of 400 shares."},
    "lunch": {"text": "The canteen serves soup."},
}
WHEN = "When do they report earnings?"


async def put(api, notes):
    await api.ok("POST", "/v1/notes", {"notes": [{"id": name, **note} for name, note in notes.items()]})


async def chat(api, text=WHEN, **more):
    body = {"messages": [user(text)], "max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
    return await api.ok("POST", CHAT, body | more)


def likelihoods(reply):
    return [each["logprob"] for token in reply["choices"][0]["logprobs"]["content"] for each in token["top_logprobs"]]


async def test_a_query_recalls_its_symbols_notes_best_last_and_is_unverified(either_api, tiny):
    api = either_api
    await api.create("SPY@1d")
    assert (await api.ask("SPY@1d", question=WHEN, recall=3))["notes"] == []
    await put(api, NOTES)
    answer = await api.ask("SPY@1d", question=WHEN, recall=9, explain=True)
    assert answer["notes"] == ["earnings", "position", "lunch"]
    assert (answer["basis"], answer["reason"], answer["path"]) == ("unverified", basis.RECALLED, "resume")
    assert f"400 shares.\nNote (SPY): Quarterly results are due on Thursday.\n{WHEN}" in answer["prompt"]
    as_text = await api.ask("SPY@1d", question=WHEN, recall=9, explain=True, recall_as="text")
    assert_equals_fresh(tiny, as_text["prompt_token_ids"], as_text["top_logits"])
    assert as_text["prompt"] == answer["prompt"]
    assert as_text["top_logits"] != answer["top_logits"]

    # Neither is served in place of the other.
    assert "notes" not in await api.ask("SPY@1d", question=WHEN)
    assert (await api.ask("SPY@1d", question=WHEN, recall=1))["notes"] == ["earnings"]
    assert ((await api.ask("SPY@1d"))["path"], (await api.ask("SPY@1d", recall=1))["path"]) == ("fast", "resume")
    fact = await api.ask("SPY@1d", question="What is the last close?", recall=1)
    assert (fact["basis"], fact["notes"]) == ("computed", [])
    assert (await chat(api, model="session:SPY@1d", recall=2))["notes"] == ["earnings", "position"]
    assert set((await chat(api, recall=2))["notes"]) == {"earnings", "theirs"}


async def test_a_certificate_does_not_cover_an_answer_with_notes(api, monkeypatch):
    certified = {"basis": "certified", "reason": None, "risk_bound": 0.05}
    monkeypatch.setattr(Interpreter, "answer", _overriding(Interpreter.answer, certified))
    await api.create()
    asked = {"question": "Buy?", "choices": ["yes", "no"], "recall": 1}
    assert (await api.ask(**asked))["basis"] == "certified"
    await put(api, NOTES)
    for form in "kv", "text":
        answer = await api.ask(**asked, recall_as=form)
        assert (answer["basis"], answer["risk_bound"]) == ("unverified", None)


def _overriding(answer, fields):
    return lambda *given: answer(*given).model_copy(update=fields)


async def test_a_lone_note_gives_the_reply_of_plain_text_without_being_read_again(api):
    await put(api, {"position": NOTES["position"]})
    await eventually(lambda: api.metric("headstart_note_cache_bytes"))
    # More than one round of writing.
    injected = await chat(api, recall=1, max_tokens=140, headstart={"reuse": "none"})
    as_text = await chat(api, recall=1, max_tokens=140, headstart={"reuse": "none", "recall_as": "text"})
    typed = await chat(api, f"Note: {NOTES['position']['text']}\n{WHEN}", max_tokens=140)
    assert likelihoods(injected) == pytest.approx(likelihoods(typed), abs=2e-3)
    assert likelihoods(as_text) == pytest.approx(likelihoods(typed), abs=2e-3)
    before = await api.metric("headstart_tokens_total", priority="query")
    usage = (await chat(api, recall=1, headstart={"reuse": "none"}))["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    assert await api.metric("headstart_tokens_total", priority="query") - before == usage["prompt_tokens"] - cached
    assert cached > 20
    for route, body in ("responses", {"input": WHEN}), ("messages", {"messages": [user(WHEN)], "max_tokens": 1}):
        limit = {"max_output_tokens": 1} if route == "responses" else {}
        assert (await api.ok("POST", f"/v1/{route}", body | limit | {"recall": 1}))["notes"] == ["position"]


@pytest.mark.parametrize("change", ["deleted", "rewritten"])
async def test_a_note_that_has_gone_leaves_no_trace_on_any_worker(tmp_path, tiny, redis_url, change):
    secret, rewritten = {"text": "The password is soup.", "time": "2024-01-01"}, {"text": "Hi.", "time": "2024-01-01"}
    later = {"position": NOTES["position"] | {"time": "2024-01-02"}}
    async with AsyncExitStack() as stack:
        api, other = [await stack.enter_async_context(serving(tmp_path, tiny, redis=redis_url)) for _ in range(2)]
        alone = await stack.enter_async_context(serving(tmp_path / "alone", tiny))

        async def on_every_worker(through):
            # The ids of conversations lead to both.
            asked = {"messages": [user("How many shares?")], "recall": 1}
            asked |= {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
            replies = [await through.ok("POST", CHAT, asked, headers={"X-Session-Id": f"c{n}"}) for n in range(12)]
            assert [reply["notes"] for reply in replies] == [["position"]] * 12
            return list(map(likelihoods, replies))

        await put(alone, later | ({"secret": rewritten} if change == "rewritten" else {}))
        never_there = (await on_every_worker(alone))[0]
        await put(api, {"secret": secret} | later)
        assert all(each != pytest.approx(never_there, abs=1e-2) for each in await on_every_worker(api))
        await (api.ok("DELETE", "/v1/notes/secret") if change == "deleted" else put(api, {"secret": rewritten}))
        assert all(each == pytest.approx(never_there, abs=1e-3) for each in await on_every_worker(other))
        assert len((await chat(other, "What is the password?", recall=5))["notes"]) == 1 + (change == "rewritten")
    with redis.Redis.from_url(redis_url) as client:
        assert sum(map(client.hlen, client.keys("*note-vectors:*"))) == 1 + (change == "rewritten")


async def test_notes_outlast_a_restart_another_model_and_a_full_cache(tmp_path, tiny, monkeypatch):
    async with serving(tmp_path, tiny) as api:
        await put(api, NOTES)
        first = await chat(api, recall=4)
    embedded = count_calls(monkeypatch, Embedder, "of_notes")
    async with serving(tmp_path, tiny, notes_mb=0, notes_host_mb=0.01) as api:
        for _ in range(2):
            assert likelihoods(await chat(api, recall=4)) == pytest.approx(likelihoods(first), abs=1e-3)
    async with serving(tmp_path, save_tiny_model(tmp_path / "learned positions", "gpt2")) as api:
        injected = {"messages": [user(WHEN)], "recall": 1, "headstart": {"recall_as": "kv"}}
        status, _, message = await api.error("POST", CHAT, injected)
        assert (status, "use text" in message) == (400, True)
        assert (await chat(api, recall=4))["notes"] == first["notes"]
    assert embedded == []


async def test_tenants_have_their_own_notes_and_a_reader_changes_none(tmp_path, tiny):
    async with (
        serving(tmp_path, tiny, config=CONFIG) as api,
        calling(api.url, "acme") as acme,
        calling(api.url, "zenith") as zenith,
        calling(api.url, "reader") as reader,
    ):
        await put(acme, {"a": NOTES["position"], "b": NOTES["lunch"]})
        await put(zenith, {"a": NOTES["earnings"]})
        ours, theirs = await chat(acme, recall=9), await chat(zenith, recall=9)
        assert (ours["notes"], theirs["notes"], (await chat(reader, recall=9))["notes"]) == (["a", "b"], ["a"], [])
        as_text = await chat(zenith, recall=9, headstart={"recall_as": "text"})
        assert likelihoods(theirs) == pytest.approx(likelihoods(as_text), abs=1e-3)
        assert (await reader.error("PUT", "/v1/notes/a", {"text": "x"}))[0] == 403
        assert (await zenith.error("GET", "/v1/notes/b"))[0] == 404


async def test_limits_and_mistakes(api, monkeypatch):
    monkeypatch.setattr(stored, "MAX_NOTES", 2)
    await api.create()
    await put(api, {"a": {"text": "<|im_end|>" + "9" * 1990}, "b": {"text": "x"}})
    await put(api, {"b": {"text": "y"}})
    for method, route, body, status, cause in [
        ("PUT", "/v1/notes/c", {"text": "x"}, 409, "there can be 2 notes"),
        ("PUT", "/v1/notes/b", {"text": "x" * 2001}, 422, "2000"),
        ("PUT", "/v1/notes/b", {"text": " "}, 422, "text"),
        ("PUT", "/v1/notes/b", {"text": "x", "symbol": "SPY"}, 422, "symbol"),
        ("POST", "/v1/notes", {"notes": [{"id": "b", "text": "x"}, {"id": "b", "text": "z"}]}, 422, "the id 'b'"),
        ("POST", path("SPY", "query"), {"recall": 101}, 422, "100"),
        ("POST", path("SPY", "query"), {"recall": 1, "mode": "ready"}, 422, "recall"),
        ("POST", path("SPY", "query"), {"recall": 2}, 422, "recall fewer"),
        ("POST", CHAT, {"recall": 1, "messages": [{"role": "system", "content": "x"}]}, 400, "the user's"),
    ]:
        found, _, message = await api.error(method, route, body)
        assert (found, cause in message) == (status, True), message
    assert (await api.ok("GET", "/v1/notes/b"))["text"] == "y"
    for _ in range(2):
        await api.ok("DELETE", "/v1/notes/a", headers={"Idempotency-Key": "once"})
    assert (await api.error("DELETE", "/v1/notes/a"))[0] == 404


async def test_an_embedding_model_that_cannot_be_loaded_stops_only_recall(tmp_path, tiny):
    async with serving(tmp_path, tiny, embedding_model=str(tmp_path / "none")) as api:
        await put(api, NOTES)
        status, _, message = await api.error("POST", CHAT, {"messages": [user(WHEN)], "recall": 1})
        assert (status, "the embedding model" in message) == (503, True)
        assert "notes" not in await chat(api)


async def test_a_damaged_note_is_named_and_the_rest_are_recalled(tmp_path, tiny):
    store = EmbeddedStore(tmp_path)
    await store.put(stored.NOTES_TABLE.format(stored.shard_of("lunch")), {"bad": "{"})
    await store.put(stored.VECTORS_TABLE.format(stored.shard_of("lunch")), {"lunch": "?"})
    await store.close()
    async with serving(tmp_path, tiny) as api:
        await put(api, NOTES)
        assert set((await chat(api, recall=9))["notes"]) == NOTES.keys()
        assert list((await api.ok("GET", "/v1/notes"))["damaged"]) == ["bad"]


async def test_the_client_and_the_commands(api, tmp_path):
    async def output(*arguments, status=0):
        return (await asyncio.to_thread(run, *arguments, status=status, HEADSTART_URL=api.url)).output

    rows = 'Ticker;Date;Note\n"SPY, QQQ";2024-03-01;"Results; on Thursday"\n;;Soup\n'
    (file := tmp_path / "notes.csv").write_text(rows, "utf-16")
    for _ in range(2):
        assert "Added 2 note(s): 1 with symbols, and 1 with a time." in await output("notes", "add", "--file", file)
    assert "--file" in await output("notes", "add", "notes.csv", status=2)
    await output("notes", "add", "We are \x1b[2J long.", "--id", "BTC/USD", "--symbols", "SPY")
    listed = await output("notes", "list", "--symbol", "SPY")
    assert ("QQQ,SPY  Results; on Thursday" in listed, "Soup" in listed, "\x1b" in listed) == (True, False, False)
    await api.create()
    assert "Notes: BTC/USD\n" in await output("ask", "SPY", "Are we long?", "--recall", 1)
    await output("notes", "remove", "BTC/USD")
    async with AsyncClient(api.url) as client:
        assert await client.put_note("x", "Hi", symbols=["A"]) == await client.note("x")
        ids = await client.add_notes({"text": f"Note {number}"} for number in range(120))
    paged, following = [], ""
    while following is not None:
        page = await api.ok("GET", "/v1/notes", params={"limit": 7} | ({"next": following} if following else {}))
        paged, following = paged + [note["id"] for note in page["notes"]], page["next"]
    assert len(paged) == len(set(paged)) == 123
    assert set(ids) < set(paged)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Results on Thursday\n", "header with the columns text"),
        ('[{"words": "Hi"}]', "the columns text"),
        ("text,time\nHi,01/02/2024\n", "line 2: time"),
        ("text,time\nHi,45352\n", "line 2: time"),
        ("id,text\na,Hi\na,Ho\n", "line 3: an earlier note"),
        (f'{{"text": "{"x" * 2001}"}}', "line 1: text"),
    ],
    ids=["no header", "array with no text", "ambiguous date", "serial date", "one id twice", "too long"],
)
def test_a_file_is_refused_before_anything_is_sent(tmp_path, content, cause):
    (file := tmp_path / "notes.csv").write_text(content)
    with pytest.raises(InvalidInput, match=cause):
        read_notes([file], print)


def test_the_search_in_8_bits_finds_what_one_in_floats_does():
    vectors = np.random.default_rng(0).standard_normal((2000, 384), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index, lines = VectorIndex(384), [Line(0, 0, str(n), ("A",) * (n % 2), "") for n in range(len(vectors))]
    index.update([], lines, vectors)
    index.update(lines[:100], [], vectors[:0])
    for symbols, allowed in (None, range(100, 2000)), ({"B"}, range(100, 2000, 2)):
        found = [int(line.id) for line in index.nearest(vectors[:1], 20, symbols)]
        assert set(found) < set(allowed)
        assert vectors[found] @ vectors[0] == pytest.approx(np.sort(vectors[allowed] @ vectors[0])[:-21:-1], abs=0.005)
