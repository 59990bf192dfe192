"""A worker under any mix of mutations, queries, half-done passes and restarts, against a plain model of its log.

The promises are numbered as in docs/guarantees.md.
"""

import asyncio
import shutil
import tempfile
import zlib
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from headstart.engine.engine import Engine
from headstart.engine.jobs import Priority
from headstart.engine.model.loader import load_model
from headstart.infra.ready_answers import ready_answer
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.infra.store.embedded import EmbeddedStore
from headstart.lessons.service.news import News
from headstart.notes.service.recall import SharedByNotes
from headstart.schemas import mutations as kinds
from headstart.schemas.errors import RollbackTooDeep
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.prompt.layout import Layout
from headstart.worker.peers import Peers
from headstart.worker.precompute.refresh_queue import RefreshQueue
from headstart.worker.precompute.watchers import Watchers
from headstart.worker.services import Services
from headstart.worker.worker import Worker
from tests.support.data import bar
from tests.support.models import assert_equals_fresh, fresh_logits, pool_mb

WINDOW, HOP, MAX_ROLLBACK = 4, 3, 3
PROFILE = Profile(window=WINDOW, hop=HOP, max_rollback=MAX_ROLLBACK, gate={"threshold": 0})
STANDING = StandingQuery(question="High?", choices=["yes", "no"])
SESSIONS = ("A", "B")

sessions = st.sampled_from(SESSIONS)
closes = st.integers(1, 999)


def shared_nodes(nodes):
    return [each for node in nodes for each in (node, *shared_nodes(node.children.values()))]


class Log:
    """All of a session's bars, kept the naive way."""

    def __init__(self, session_id):
        self.phase, self.closes, self.high_water, self.version = zlib.crc32(session_id.encode()) % HOP, {}, 0, 0
        self.windows = {}

    def visible(self):
        minutes = sorted(self.closes)
        start = max((first for first in range(len(minutes) - WINDOW + 1) if first % HOP == self.phase), default=0)
        return [bar(minute, self.closes[minute]) for minute in minutes[start:]]

    def acknowledged(self, version):
        assert version >= self.version
        self.version, self.high_water = version, max(self.high_water, len(self.closes))
        assert self.windows.setdefault(version, self.visible()) == self.visible(), "a change kept its version"


class Promises(RuleBasedStateMachine):
    def __init__(self, folder, models):
        super().__init__()
        self.folder, self.models = folder, models
        self.data_dir, self.loop = Path(tempfile.mkdtemp()), asyncio.new_event_loop()
        self.logs = {session_id: Log(session_id) for session_id in SESSIONS}
        self.sent, self.pending, self.stack = [], [], AsyncExitStack()

    @initialize(scarce=st.booleans(), bars=st.integers(2, 9))
    def start(self, scarce, bars):
        self.model = self.models[scarce]
        self.layout = Layout(self.model.tokenizer, PROFILE)
        self.open()
        for session_id in SESSIONS:
            self.mutate(session_id, kinds.PutProfile(profile=PROFILE))
            self.mutate(session_id, kinds.PutStanding(name="high", query=STANDING))
            self.append(session_id, list(range(10, 10 + bars)))

    def open(self):
        # Its thread is never started: the rules below run its passes, so that anything can come between two.
        self.engine, self.store = Engine(self.model, pass_tokens=24), EmbeddedStore(self.data_dir)
        watchers, given = Watchers(self.store.bus, lambda _: None), ServerSettings(data_dir=self.data_dir)
        peers = Peers(WorkerInfo(address="here", kafka=False), self.store)
        services = Services(
            self.engine,
            self.store,
            watchers,
            given,
            peers,
            RefreshQueue(self.engine.pass_tokens),
            News(self.engine, given),
        )
        self.worker = Worker(services, SharedByNotes(self.engine, given))
        self.stack.push_async_callback(self.store.close)
        self.run(self.stack.enter_async_context(self.worker.running()))

    def run(self, awaitable):
        result = self.loop.run_until_complete(awaitable)
        self.settle()
        return result

    def settle(self):
        for _ in range(10):
            self.loop.run_until_complete(asyncio.sleep(0))

    def mutate(self, session_id, mutation):
        key = str(len(self.sent))
        outcome = self.run(self.worker.mutate(session_id, mutation, key))
        self.sent.append((session_id, mutation, key, outcome))
        self.logs[session_id].acknowledged(outcome.version)

    def put(self, session_id, by_minute):
        self.logs[session_id].closes |= by_minute
        self.mutate(session_id, kinds.Append(records=[bar(*each) for each in by_minute.items()]))

    @rule(session_id=sessions, new=st.lists(closes, min_size=1, max_size=2))
    def append(self, session_id, new):
        newest = max(self.logs[session_id].closes, default=0)
        self.put(session_id, {newest + 2 * (1 + index): close for index, close in enumerate(new)})

    @rule(session_id=sessions, close=closes, count=st.integers(HOP, 4 * HOP))
    def slide(self, session_id, close, count):
        self.append(session_id, list(range(close, close + count)))

    @rule(session_id=sessions, back=st.integers(0, 3), close=closes)
    def correct_or_insert(self, session_id, back, close):
        minutes = sorted(self.logs[session_id].closes)
        self.put(session_id, {max(minutes[-1] - back, minutes[-min(WINDOW, len(minutes))]): close})

    @rule(session_id=sessions, count=st.integers(1, MAX_ROLLBACK))
    def roll_back(self, session_id, count):
        log = self.logs[session_id]
        left = len(log.closes) - count
        if left < log.high_water - MAX_ROLLBACK:
            with pytest.raises(RollbackTooDeep):
                self.mutate(session_id, kinds.RollBack(records=count))
        elif left >= 2:
            log.closes = dict(sorted(log.closes.items())[:left])
            self.mutate(session_id, kinds.RollBack(records=count))

    @rule(pick=st.integers(0, 1000))
    def retry(self, pick):
        """Promise 4."""
        session_id, mutation, key, outcome = self.sent[pick % len(self.sent)]
        assert self.run(self.worker.mutate(session_id, mutation, key)) == outcome

    @rule(session_id=sessions, question=st.sampled_from([None, "Why?"]), mode=st.sampled_from(["auto", "cold"]))
    def query(self, session_id, question, mode):
        query = Query(question=question, max_tokens=5, mode=mode, explain=True)
        task = self.loop.create_task(self.worker.query(session_id, query))
        self.pending.append((task, query, self.logs[session_id].version))
        self.settle()

    @precondition(lambda self: self.pending)
    @rule()
    def cancel(self):
        self.pending.pop(0)[0].cancel()
        self.settle()

    @rule(count=st.integers(1, 12))
    def passes(self, count):
        for _ in range(count):
            self.one_pass()

    @rule()
    def catch_up(self):
        while self.one_pass():
            pass
        assert all(task.done() for task, _, _ in self.pending)

    def one_pass(self):
        scheduler, chosen = self.engine.scheduler, []
        schedule = scheduler.schedule
        scheduler.schedule = lambda budgets: chosen.extend(schedule(budgets)) or chosen
        worked = self.engine.step()
        del scheduler.schedule
        if any(job.priority == Priority.QUERY for job in scheduler.jobs):
            assert chosen[0][0].job.priority == Priority.QUERY, "promise 5: a query waited for background work"
        self.settle()
        return worked

    @rule()
    def restart(self):
        self.close()
        self.open()

    def close(self):
        while self.pending:
            self.cancel()
        self.run(self.stack.aclose())
        self.engine.step()
        budget = self.engine.scheduler.tree.budget
        assert budget.free == budget.total, "promise 5: cells outlived their sessions"

    def teardown(self):
        try:
            self.catch_up()
            self.finished_queries_saw_their_version()
            self.close()
        finally:
            self.loop.close()
            shutil.rmtree(self.data_dir)

    @invariant()
    def finished_queries_saw_their_version(self):
        """Promises 1, 2 and 3."""
        for task, query, version in [each for each in self.pending if each[0].done()]:
            self.pending.remove((task, query, version))
            answer = task.result()
            assert answer.version == version
            branch = self.layout.question(query) if query.question else self.layout.trend
            expected = self.layout.trunk(self.logs[answer.session].windows[version]) + branch.tokens
            assert tuple(answer.prompt_token_ids) == expected
            assert_equals_fresh(self.folder, expected, answer.top_logits)

    @invariant()
    def ready_answers_are_current_and_equal_a_fresh_pass(self):
        """Promises 1, 2 and 3, for what is served without the engine."""
        for session_id, log in self.logs.items():
            for query, branch in (
                (Query(), self.layout.header),
                (Query(**dict(STANDING)), self.layout.question(STANDING)),
            ):
                if answer := self.run(ready_answer(self.store, session_id, query, lambda *_: None)):
                    assert (answer.version, answer.as_of) == (log.version, log.visible()[-1].time)
                    logits = fresh_logits(self.folder, self.layout.trunk(log.visible()) + branch.tokens)[-1]
                    expected = logits[[token for (token,) in branch.choices]].softmax(0).tolist()
                    assert list(answer.probabilities.values()) == pytest.approx(expected, abs=1e-3)
                    PATHS_SEEN.add(answer.path)

    @invariant()
    def every_acknowledged_record_is_stored_once(self):
        """Promise 4."""
        for session_id, log in self.logs.items():
            state = self.run(self.store.snapshot(session_id)).checkpoint
            assert (state.version, state.records) == (log.version, len(log.closes))
            assert list(state.bars) == [bar(*each) for each in sorted(log.closes.items())][-len(state.bars) :]

    @invariant()
    def free_plus_held_cells_is_the_pool(self):
        """Promise 5."""
        scheduler = self.engine.scheduler
        held = [cell for node in shared_nodes(scheduler.tree._roots.values()) for cell in node.cells.tolist()]
        held += [cell for running in scheduler._running.values() for cell in running.block.tolist()]
        assert len(set(held)) == len(held) == scheduler.tree.budget.total - scheduler.tree.budget.free


PATHS_SEEN = set()


@pytest.mark.slow
def test_promises_one_to_five_hold(tiny, tiny_model):
    scarce = load_model(ModelSettings(tiny, pool_mb=pool_mb(150), precision="float32"))
    machine = seed(20240301)(lambda: Promises(tiny, (tiny_model, scarce)))
    # Shrinking a failure takes many minutes, and its steps are printed either way.
    run_state_machine_as_test(
        machine, settings=settings(max_examples=60, stateful_step_count=40, phases=[Phase.generate])
    )
    assert {"fast", "standing"} == PATHS_SEEN
