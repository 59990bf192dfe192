"""Changes to subscriptions in the store."""

import asyncio

import pytest

from headstart.infra.kafka import subscriptions as module
from headstart.infra.kafka.subscriptions import TABLE, Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.schemas.errors import InvalidInput, KeyReused, LimitReached, NotFound, UnreadableState
from headstart.schemas.subscriptions import ResumeOffset, SubscriptionInfo

HIGH = {"question": "Is it high?", "choices": ["yes", "no"]}
BARS = SubscriptionInfo(name="bars", topics=["t"], profile={"window": 4}, output={"topic": "answers"})


@pytest.fixture
async def held(tmp_path):
    subscriptions = Subscriptions(EmbeddedStore(tmp_path))
    await subscriptions.put(BARS)
    yield subscriptions
    await subscriptions.store.close()


def changes(changed):
    return {change.field: change.after for change in changed.changes}


async def test_subscribing_again_shows_what_was_left_out(held):
    changed = await held.put(SubscriptionInfo(name="bars", topics=["t"]))
    assert changes(changed) == {"profile": None, "output": None}
    stored = (await held.get("bars")).subscription
    assert changed.model_dump(exclude={"changes", "warnings"}) == stored.model_dump() != BARS.model_dump()
    assert changed.changes[1].before == {"topic": "answers", "changes": False}
    assert (await held.put(SubscriptionInfo(name="bars", topics=["t"]))).changes == []
    assert (await held.put(SubscriptionInfo(name="new", topics=["t"]))).changes is None


async def test_a_patch_changes_only_what_it_names_and_null_gives_the_default(held):
    before = await held.get("bars")
    assert changes(await held.patch("bars", {"standing": {"high": HIGH}})).keys() == {"standing.high"}
    assert changes(await held.patch("bars", {"profile": {"window": 10}})) == {"profile.window": 10, "profile.hop": 5}
    assert changes(await held.patch("bars", {"standing": {"high": None}, "profile": {"window": None}})) == {
        "standing.high": None,
        "profile.window": 32,
        "profile.hop": 16,
    }
    after = await held.get("bars")
    assert (after.generation, after.subscription.output) == (before.generation, BARS.output)
    assert after.revision > before.revision


@pytest.mark.parametrize(
    ("patch", "named"),
    [
        ({"outptu": None}, "outptu"),
        ({"profile": {"windw": None}}, "profile.windw"),
        ({"profile": {"window": 1}}, "profile.window"),
        ({"name": "other"}, "name"),
        ({"topics": None}, "topics"),
    ],
)
async def test_a_bad_patch_is_refused_by_name_and_changes_nothing(held, patch, named):
    with pytest.raises(InvalidInput, match=f"^{named}: "):
        await held.patch("bars", patch)
    assert (await held.get("bars")).subscription == BARS


async def test_a_patch_makes_no_subscription(held):
    with pytest.raises(NotFound):
        await held.patch("other", {"topics": ["t"]})


async def test_patches_that_race_are_all_kept(held):
    await asyncio.gather(*(held.patch("bars", {"standing": {name: HIGH}}) for name in "abcde"))
    assert (await held.get("bars")).subscription.standing.keys() == set("abcde")


async def test_a_retried_patch_gives_its_first_reply_and_undoes_no_later_one(held):
    first = await held.patch("bars", {"symbols": ["A"]}, "key")
    await held.patch("bars", {"symbols": ["B"]})
    assert (await held.patch("bars", {"symbols": ["A"]}, "key")).model_dump() == first.model_dump()
    assert (await held.get("bars")).subscription.symbols == ["B"]
    with pytest.raises(KeyReused):
        await held.patch("bars", {"symbols": ["C"]}, "key")


@pytest.mark.parametrize("one_process", [True, False])
async def test_the_limit_holds_when_requests_race(held, monkeypatch, one_process):
    monkeypatch.setattr(module, "MAX_SUBSCRIPTIONS", 3)
    gateways = {name: held if one_process else Subscriptions(held.store) for name in "abcdefgh"}
    puts = (gateway.put(SubscriptionInfo(name=name, topics=["t"])) for name, gateway in gateways.items())
    results = await asyncio.gather(*puts, return_exceptions=True)
    made = {each.name for each in results if not isinstance(each, LimitReached)}
    assert (await held.all()).keys() == {"bars", *made}
    assert len(made) == 2


async def test_only_the_last_deletes_leave_a_row_and_a_worker_that_missed_one_restores_nothing(held, monkeypatch):
    monkeypatch.setattr(module, "DELETED_KEPT", 2)
    gateway, paused_worker = held, Subscriptions(held.store)
    for name in "edcb":
        await gateway.put(SubscriptionInfo(name=name, topics=["t"]))
    await paused_worker.restore_lost()
    for name in "edcb":
        await gateway.delete(name, "key")
    await paused_worker.restore_lost()
    assert (sorted(await held.store.table(TABLE)), list(await gateway.all())) == (["b", "bars", "c"], ["bars"])
    assert (await gateway.delete("c", "key")).name == "c"


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_damaged_subscription_harms_no_other_and_can_be_deleted_or_replaced(held, replaced):
    await held.store.put(TABLE, {"torn": '{"format": 2, "curr'})
    assert (list(await held.all()), list(await held.damaged())) == (["bars"], ["torn"])
    with pytest.raises(UnreadableState, match="'torn' is damaged"):
        await held.get("torn")
    await (held.put(SubscriptionInfo(name="torn", topics=["t"])) if replaced else held.delete("torn"))
    assert ("torn" in await held.all(), await held.damaged()) == (replaced, {})


@pytest.mark.parametrize("read_as", [1, 2])
async def test_a_resume_offset_is_read_back_as_it_was_written(held, read_as):
    stored, offset = await held.get("bars"), {"offset": 7, "log": "a", "era": 0}
    await held.offsets.write(stored, {"t:0": ResumeOffset(format=read_as, **offset)})
    assert await held.offsets.read(stored) == {"t:0": ResumeOffset(**offset)}
