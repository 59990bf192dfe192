"""A later server may add fields and kinds of event. The client reads its replies as if it had not."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager

import pytest
from pydantic import BaseModel

from headstart.client import Answer, AnswerEvent, AsyncClient, HeadstartError, Profile
from headstart.schemas.alerts import AlertInfo
from headstart.schemas.events import SessionFailed
from headstart.schemas.notes import Note
from headstart.schemas.sessions import SessionInfo, StandingInfo, StandingList
from headstart.schemas.subscriptions import RecordCounts, SubscriptionInfo, SubscriptionList

PROFILE = Profile(window=8, gate={"threshold": 2}, headlines={"count": 2})
NULLS = dict.fromkeys(["ready_version", "as_of", "calibrated", "shut", "gate", "usage", "open_bar"])
SESSION = SessionInfo(id="SPY", version=3, records=0, offsets={"bars:0": 7}, standing=[], profile=PROFILE, **NULLS)
ANSWER = Answer(
    session="SPY",
    answer="good",
    path="standing",
    version=3,
    latest_version=3,
    as_of=None,
    gap=1,
    probabilities={"good": 1},
    fingerprint="f",
    headline={"time": 0, "text": "Acme wins"},
)
STANDING = StandingInfo(name="news", version=3, question="Good?", answer=ANSWER)
SUBSCRIPTION = SubscriptionInfo(
    name="bars",
    topics=["bars"],
    profile=PROFILE,
    standing={"last": {"expression": "close"}},
    mapping={"fields": {"time": "t", "close": "c"}},
    output={"topic": "answers"},
)
ALERT = AlertInfo(
    name="high", when="close > 1", etag="tag", created="2024-03-01T00:00:00Z", deliveries={"stream": {"delivered": 2}}
)
NOTE = Note(id="n", text="Acme reports on Friday")


def with_more(value, dumped):
    """Adds a field to the JSON of every model in a value."""
    if isinstance(value, BaseModel):
        return {name: with_more(getattr(value, name), each) for name, each in dumped.items()} | {"later": {"a": [1]}}
    if isinstance(value, dict):
        return {name: with_more(value[name], each) for name, each in dumped.items()}
    return list(map(with_more, value, dumped)) if isinstance(value, list | tuple) else dumped


def later(model):
    return json.dumps(with_more(model, model.model_dump(mode="json")))


@asynccontextmanager
async def served(body, content_type="application/json"):
    """Yields a client of a server that has one reply to everything."""

    async def reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        writer.write(body.encode())
        await reader.read()
        writer.close()

    async with (
        await asyncio.start_server(reply, "127.0.0.1", 0) as server,
        AsyncClient(f"127.0.0.1:{server.sockets[0].getsockname()[1]}") as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("call", "arguments", "sent", "expected", "models"),
    [
        ("session", ["SPY"], SESSION, SESSION, 5),
        ("standing", ["SPY"], StandingList(standing=[STANDING]), [STANDING], 4),
        ("subscriptions", [], SubscriptionList(subscriptions=[SUBSCRIPTION]), [SUBSCRIPTION], 9),
        ("record_counts", ["bars"], RecordCounts(read=1), RecordCounts(read=1), 1),
        ("alert", ["high"], ALERT, ALERT, 2),
        ("note", ["n"], NOTE, NOTE, 1),
    ],
)
async def test_unknown_fields_are_ignored_at_every_depth(call, arguments, sent, expected, models):
    assert later(sent).count('"later"') == models
    async with served(later(sent)) as client:
        assert await getattr(client, call)(*arguments) == expected


async def test_streams_pass_over_unknown_fields_and_kinds():
    known = [SessionFailed(session="BAD", code="too_long", message="m"), AnswerEvent(name="news", **dict(ANSWER))]
    body = 'event: comet\ndata: {"kind": "comet"}\n\n'
    body += "".join(f"event: {each.kind}\ndata: {later(each)}\n\n" for each in known)
    async with served(body, "text/event-stream") as client, aclosing(client.events()) as events:
        assert [await anext(events), await anext(events)] == known
        assert await client.ask("SPY", "Good?", on_text=print) == ANSWER


async def test_a_reply_that_lacks_a_field_and_a_misspelt_request_are_still_refused():
    async with served('{"id": "n", "later": 1}') as client:
        with pytest.raises(HeadstartError, match=r"the reply of .*text"):
            await client.note("n")
        with pytest.raises(HeadstartError, match="max_lagg"):
            await client.ask("SPY", max_lagg=1)
