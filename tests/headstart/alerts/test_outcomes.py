"""What the log and the counts say of each firing, on real stores and with channels that are stand-ins."""

from contextlib import asynccontextmanager
from itertools import count

import pytest

from headstart.alerts import firings, ledger, outbox
from headstart.alerts.book import AlertBook
from headstart.alerts.definitions import Alerts
from headstart.alerts.outbox import Holding, Outbox, Pending
from headstart.infra.store.journal import now_as_number
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.alerts import AlertRequest
from headstart.schemas.errors import Unavailable
from headstart.schemas.events import AlertEvent
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state import parts
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.write_set import Outgoing, WriteSet
from tests.support.api import eventually
from tests.support.stores import commit

HOOKED = AlertRequest(when="close > 1", webhook="http://127.0.0.1:9/unused")
EVENT = {"name": "up", "symbol": "A", "time": 0, "as_of": 0, "version": 1, "when": "close > 1", "inputs": {}}


class Desk:
    """Fires the alert `up`, runs workers' outboxes, and is their channels."""

    def __init__(self, store):
        self.store = store
        self.refusing = False
        self.taken = []
        self.outbox = None
        self._numbers = count(now_as_number())

    @asynccontextmanager
    async def open(self, channel, _):
        async def send(messages):
            if channel == "webhook":
                if self.refusing:
                    raise Unavailable("down")
                self.taken += messages

        yield send

    @asynccontextmanager
    async def worker(self, name="one"):
        self.book = AlertBook(self.store, on_change=None)
        self.outbox = Outbox(self.store, self.book, self, name)
        await self.store.announce(WorkerInfo(address=name, kafka=False), 600)
        async with self.outbox.running():
            await self.book.reload()
            yield self.outbox
        self.outbox = None
        await self.store.announce(WorkerInfo(address=name, kafka=False), 0)

    async def fire(self, times=1, session="A", channels=("stream", "webhook"), format_2=False, past=False):
        lease = await self.store.acquire(session, "one", 600)
        writes, made = WriteSet(0, parts={}, whole=True), []
        for _, number in zip(range(times), self._numbers, strict=False):
            fields = {"id": f"msg_{number}", "session": session, "basis": "computed", "reason": None, "headline": None}
            event = AlertEvent(**EVENT, **fields, past=past)
            body = event.model_dump_json(exclude={"past"} if format_2 else None)
            writes.rows.setdefault("alert", []).append((number, body))
            writes.outbox += [Outgoing(number, channel, event, body) for channel in channels]
            made += [Pending(Holding(lease), number, channel, "up", fields["id"], body) for channel in channels]
        writes.version, writes.parts = number, parts.whole(Checkpoint(id=session, version=number, exists=True))
        await self.store.commit(lease, writes)
        if self.outbox:
            self.outbox.add(made)
        return made

    async def delete(self, session="A"):
        lease = await self.store.acquire(session, "one", 600)
        await commit(self.store, lease, Checkpoint(id=session, version=next(self._numbers), exists=False))

    async def log(self):
        found = (await firings.page(self.store, Pacer())).firings
        for each in found:
            states = {channel: outcome.state for channel, outcome in each.outcomes.items()}
            assert each.delivered == (set(states.values()) == {"delivered"})
            assert each.waiting == [channel for channel, state in states.items() if state == "waiting"]
        return found[::-1]

    async def states(self):
        """Of the webhook, oldest first."""
        return [each.outcomes["webhook"].state for each in await self.log() if "webhook" in each.outcomes]

    async def counts(self):
        found = (await ledger.deliveries(self.store)).get("up", {}).get("webhook")
        return found and found.model_dump(exclude_defaults=True, exclude={"failures", "last_error", "last_error_at"})

    async def outbox_is_empty(self):
        return not (await self.store.journaled("A")).outbox

    async def until(self, states, **counts):
        async def reached():
            return (await self.states(), await self.counts() or {}) == (states, counts)

        await eventually(reached)


@pytest.fixture
async def desk(store, monkeypatch):
    monkeypatch.setattr(outbox, "LONGEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(outbox, "SAVE_SECONDS", 0.01)
    await Alerts(store).put("up", HOOKED)
    return Desk(store)


async def test_each_firing_keeps_its_outcome_whatever_happens_to_its_alert_session_and_worker(desk, monkeypatch):
    async with desk.worker():
        await desk.fire(5)
        await desk.fire(channels=["stream"], past=True)
        due = [*["delivered"] * 5, "past"]
        await desk.until(due, delivered=5, past=1)
        desk.refusing = True
        await desk.fire()
        await desk.until([*due, "waiting"], delivered=5, past=1, pending=1)
        with monkeypatch.context() as patch:
            patch.setattr(outbox, "GIVE_UP_SECONDS", -3600)
            await desk.until(due := [*due, "abandoned"], delivered=5, past=1, abandoned=1)
        await desk.fire()
        await Alerts(desk.store).delete("up")
        await desk.book.reload()
        await desk.until(due := [*due, "dropped"], delivered=5, past=1, abandoned=1, dropped=1)
    before = await desk.log()
    given_up, dropped = (each.outcomes["webhook"].reason for each in before[-2:])
    assert ("could not be delivered" in given_up, dropped) == (True, "its alert was removed")
    await desk.delete()
    await Alerts(desk.store).put("up", HOOKED)
    async with desk.worker("two"):
        assert await desk.log() == before
        assert await desk.counts() == {"delivered": 5, "past": 1, "abandoned": 1, "dropped": 1}


async def test_a_firing_of_a_deleted_session_waits_only_while_its_worker_lives(desk):
    desk.refusing = True
    async with desk.worker():
        await desk.fire()
        await desk.delete()
        await desk.until(["waiting"], pending=1)
    async with desk.worker():
        assert (await desk.states(), await desk.counts() or {}) == (["unknown"], {})


async def test_a_firing_that_was_dropped_as_damaged_is_unknown(desk):
    async with desk.worker():
        pass
    stream, webhook = await desk.fire()
    assert await desk.states() == ["waiting"]
    await desk.store.delivered([webhook.key])
    async with desk.worker() as running:
        running.add([stream])
        await eventually(desk.outbox_is_empty)
    assert [{key: each.state for key, each in row.outcomes.items()} for row in await desk.log()] == [
        {"stream": "delivered", "webhook": "unknown"}
    ]


@pytest.mark.parametrize("failing", ["put", "swap"])
async def test_a_full_store_leaves_a_dropped_firing_waiting_until_its_outcome_is_stored(desk, monkeypatch, failing):
    async def full(*_, **__):
        tries.append(1)
        raise Unavailable("full")

    tries = []
    async with desk.worker():
        await Alerts(desk.store).delete("up")
        await desk.book.reload()
        with monkeypatch.context() as patch:
            patch.setattr(desk.store, failing, full)
            await desk.fire()
            await eventually(lambda: len(tries) > 5)
            assert (await desk.states(), await desk.counts()) == (["waiting"], None)
        await desk.until(["dropped"], dropped=1)


async def test_a_write_whose_reply_was_lost_counts_once(desk, monkeypatch):
    async def unanswered(*arguments, swap=desk.store.swap, **options):
        await swap(*arguments, **options)
        raise Unavailable("no reply")

    monkeypatch.setattr(ledger, "MOST_FIRINGS", 2)
    async with desk.worker():
        monkeypatch.setattr(desk.store, "swap", unanswered)
        await desk.fire(10)
        await eventually(desk.outbox_is_empty)
    assert await desk.counts() == {"delivered": 10}


async def test_a_firing_that_the_next_worker_delivers_again_counts_once(desk):
    async with desk.worker():
        made = await desk.fire(3) + await desk.fire(channels=["stream"], past=True)
        await desk.until(due := [*["delivered"] * 3, "past"], delivered=3, past=1)
    async with desk.worker("two") as running:
        running.add(made)
        await eventually(lambda: len(desk.taken) == 6)
    assert (await desk.states(), await desk.counts()) == (due, {"delivered": 3, "past": 1})


async def test_workers_add_up_and_the_log_stays_bounded(desk, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_FIRINGS", 4)
    async with desk.worker() as one, desk.worker("two") as two:
        desk.outbox = None
        for _ in range(10):
            for running, session in ((one, "A"), (two, "B")):
                running.add(made := await desk.fire(15, session))
        await desk.until(["delivered"] * 4, delivered=300)
    for session in "AB":
        await desk.delete(session)
    assert [each.id for each in await desk.log()] == [each.id for each in made[-8::2]]
    assert await desk.store.count(ledger.BODIES_TABLE) <= 8


async def test_a_removed_alerts_counts_go_with_its_last_firing_in_the_log(desk):
    async with desk.worker():
        await desk.fire()
        await desk.until(["delivered"], delivered=1)
    found = await ledger.read(desk.store)
    found.ledger.log.clear()
    await ledger.replace(desk.store, found, found.ledger, {})
    async with desk.worker():
        assert await desk.counts() == {"delivered": 1}
    await Alerts(desk.store).delete("up")
    async with desk.worker():
        assert await desk.counts() is None


async def test_what_format_2_knew_of_its_firings_is_taken_over(desk):
    (dropped,) = await desk.fire(channels=["webhook"], format_2=True)
    await desk.store.delivered([dropped.key])
    await desk.store.put(firings.DROPS_TABLE, {"up": str(dropped.number)})
    await desk.fire(2, channels=[], format_2=True)
    waiting = await desk.fire(channels=["webhook"], format_2=True)
    assert await desk.states() == ["unknown", "delivered", "delivered", "waiting"]
    async with desk.worker() as running:
        running.add(waiting)
        await desk.until(due := ["unknown", *["delivered"] * 3], delivered=3)
    await desk.delete()
    assert await desk.states() == due


@pytest.mark.parametrize("lost", [False, True])
async def test_without_its_ledger_no_firing_passes_for_delivered(desk, lost):
    async with desk.worker():
        await desk.fire()
        await desk.until(["delivered"], delivered=1)
    store = desk.store
    await (store.delete(ledger.TABLE, [ledger.ROW]) if lost else store.put(ledger.TABLE, {ledger.ROW: "{"}))
    assert await desk.states() == ["unknown"]
    async with desk.worker():
        await desk.fire()
        await desk.until(["unknown", "delivered"], delivered=1)
