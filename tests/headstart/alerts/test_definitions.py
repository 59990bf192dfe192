import asyncio

import pytest

from headstart.alerts.definitions import TABLE, Alerts, Precondition
from headstart.schemas.alerts import AlertRequest
from headstart.schemas.errors import PreconditionFailed, Unavailable

UP = AlertRequest(when="close > 1")


async def test_of_changes_that_read_the_same_alert_exactly_one_is_made(store):
    alerts = Alerts(store)
    read = Precondition((await alerts.put("up", UP)).stored.etag)
    changes = [alerts.put("up", AlertRequest(when="close > 1", cooldown_s=n), precondition=read) for n in range(1, 5)]
    results = await asyncio.gather(*changes, alerts.delete("up", precondition=read), return_exceptions=True)
    assert sum(isinstance(each, PreconditionFailed) for each in results) == len(results) - 1


async def test_a_repeat_under_its_key_is_not_refused_for_its_own_change(store):
    alerts, new = Alerts(store), Precondition(none_match="*")
    first, repeat = [(await alerts.put("up", UP, "key", precondition=new)).stored for _ in range(2)]
    assert first == repeat
    with pytest.raises(PreconditionFailed):
        await alerts.put("up", UP, "another", precondition=new)
    for _ in range(2):
        await alerts.delete("up", "key", Precondition(f'"other", W/{first.etag}'))
    await alerts.put("up", UP)
    with pytest.raises(PreconditionFailed):
        await alerts.delete("up", "key", Precondition(first.etag))


async def test_a_damaged_alert_that_someone_has_mended_is_not_removed_as_damaged(store):
    alerts, damaged = Alerts(store), Precondition('"damaged"')
    await store.put(TABLE, {"mended": "{", "left": "{"})
    await alerts.put("mended", UP, precondition=damaged)
    await alerts.delete("left", precondition=damaged)
    with pytest.raises(PreconditionFailed):
        await alerts.delete("mended", precondition=damaged)
    assert list(await alerts.rows()) == ["mended"]


async def test_an_alert_can_be_removed_from_a_full_store(store, monkeypatch):
    async def full(*_, **__):
        raise Unavailable("full")

    await Alerts(store).put("up", UP)
    monkeypatch.setattr(store, "put", full)
    await Alerts(store).delete("up", "key")
    assert await Alerts(store).rows() == {}
