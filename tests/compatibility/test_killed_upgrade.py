"""A worker is killed when some sessions of format 2 are migrated, and others are not."""

import signal

import pytest

from headstart.local.processes import free_port
from headstart.sessions.state import parts
from tests.compatibility import FOLDER
from tests.compatibility.comparison import as_recorded
from tests.compatibility.desk import CLOSES, headline
from tests.compatibility.observation import history, observe
from tests.compatibility.scenario import bars
from tests.support.api import eventually


@pytest.mark.slow
@pytest.mark.parametrize("release", [FOLDER / "2bafed6"], ids=["2bafed6"])
@pytest.mark.parametrize("migrated", [["ACME", "LONG"], ["ETH/USD", "SPY"]], ids=["with firings", "without"])
async def test_the_next_start_finishes_it_and_each_pending_firing_is_delivered_once(recording, receiver, migrated):
    recording.restore()
    port = free_port()
    assert await recording.killed_after_migrating(migrated, port=port) == -signal.SIGKILL
    store = await recording.open_store()
    stored = {session: await store.snapshot(session, whole=True) for session in await store.sessions()}
    await store.close()
    assert [session for session, each in stored.items() if parts.is_current(each.parts)] == migrated
    assert len(stored) > len(migrated)

    async with recording.served(port=port) as (api, tenant):
        for name, caller in {"default": api, "tenant": tenant}.items():
            seen = await observe(caller)
            for item, recorded in recording.seen[name].items():
                assert as_recorded(seen[item], recorded) == recorded, (name, item)
        before = await history(api, "ACME", kind="alert")
        receiver.status_of = lambda _: 204
        logged = [each for name in ("default", "tenant") for each in recording.seen[name]["firings"]]

        async def none_waits():
            now = [each for one in (api, tenant) for each in (await one.ok("GET", "/v1/firings"))["firings"]]
            return not any(each["waiting"] for each in now)

        await eventually(none_waits)
        # A price that stays high fires nothing, and a new bad story does. The last firing shows that all is judged.
        for record in [*bars([54], len(CLOSES)), headline(len(CLOSES), "-"), *bars([45, 55], len(CLOSES) + 1)]:
            await api.push("ACME", [record])

        async def fired_since():
            fired = (await history(api, "ACME", kind="alert"))[len(before) :]
            return any(each["name"] == "high" for each in fired) and [(each["name"], each["inputs"]) for each in fired]

        assert await eventually(fired_since) == [("bad-news", {'answer("news")': "bad"}), ("high", {"close": 55})]
    pending = sorted(each["id"] for each in logged if each["waiting"])
    assert (sorted(each["id"] for each in receiver.taken), len(pending)) == (pending, 3)
