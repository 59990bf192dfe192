import json
from datetime import UTC, datetime, timedelta

from headstart.alerts.book import AlertBook
from headstart.alerts.definitions import TABLE, Alerts
from headstart.alerts.rule import Rule
from headstart.schemas.alerts import AlertRequest
from headstart.schemas.errors import Unavailable

FORMAT_2 = '{"format":2,"id":"old","alert":{"when":"close > 1","cooldown_s":0.0}}'


async def put(store, name, when="close > 1", **fields):
    return (await Alerts(store).put(name, AlertRequest(when=when, **fields))).stored


async def book_of(store):
    await (book := AlertBook(store, on_change=None)).reload()
    return book


async def test_sessions_with_the_same_rules_share_one_tuple_which_is_found_without_a_look_at_them(store, monkeypatch):
    await put(store, "all")
    await put(store, "paused", paused=True)
    await put(store, "fed", subscription="s")
    await put(store, "named", sessions=["A", "B"])
    await put(store, "both", sessions=["C"], subscription="t")
    book = await book_of(store)
    due = {
        ("X", ()): ["all"],
        ("C", ("other",)): ["all"],
        ("X", ("s",)): ["all", "fed"],
        ("A", ("s",)): ["all", "fed", "named"],
        ("C", ("t",)): ["all", "both"],
    }
    assert {key: [rule.name for rule in book.watching(*key)] for key in due} == due
    with monkeypatch.context() as patch:
        patch.delattr(Rule, "watches")
        assert book.watching("NEW", ["other"]) is book.watching("C", [])
        assert book.watching("B", ["s"]) is book.watching("A", ["s"])
    await Alerts(store).delete("all")
    await book.reload()
    assert book.watching("X", []) == ()


async def test_an_alerts_time_is_renewed_exactly_when_its_id_is(store):
    before = await put(store, "up")
    for change, renewed in [
        ({"cooldown_s": 5, "deliver_past": True}, False),
        ({"paused": True}, False),
        ({}, True),
        ({"when": "close > 2"}, True),
    ]:
        after = await put(store, "up", **change)
        assert (after.id != before.id, after.created != before.created) == (renewed, renewed)
        before = after
    assert (await book_of(store)).entries["up"].rule.since == after.created.timestamp()


async def test_the_first_worker_that_can_dates_a_format_2_alert_a_week_back(store, monkeypatch):
    async def full(*_):
        raise Unavailable("full")

    await store.put(TABLE, {"up": FORMAT_2})
    earliest = datetime.now(UTC) - timedelta(days=7)
    with monkeypatch.context() as patch:
        patch.setattr(store, "swap", full)
        early = await book_of(store)
    assert [rule.id for rule in early.watching("A", [])] == ["old"]
    first = (await book_of(store)).entries["up"].stored
    assert earliest <= first.created <= datetime.now(UTC) - timedelta(days=7)
    assert (first.id, json.loads(await store.row(TABLE, "up"))["format"]) == ("old", 3)
    await early.reload()
    assert early.entries["up"].stored == (await book_of(store)).entries["up"].stored == first
