"""A real worker or gateway, with a pipe through which faults are put into it. The product has no such hooks."""

import asyncio
import os
import signal
import sys
import threading
import time
from dataclasses import replace

import torch
import transformers.models.llama.modeling_llama  # so that the fork server has it, and a start is quick
from aiokafka import AIOKafkaConsumer

import headstart.host
import headstart.server  # noqa: F401
from headstart.cli.main import main
from headstart.engine.runner import Runner
from headstart.infra.kafka.subscription_tables import SubscriptionOffsets
from headstart.infra.store.redis.store import RedisStore
from headstart.sessions import core
from headstart.sessions.state import append, feed

# A commit's steps, in order. A session's id says whether it is fed by Kafka or over HTTP.
STEPS = {
    "commit": (RedisStore, "commit", lambda lease, *_: lease.session.startswith("K")),
    "http commit": (RedisStore, "commit", lambda lease, *_: lease.session.startswith("H")),
    "resume offsets": (SubscriptionOffsets, "write", lambda *_: True),
    "kafka offsets": (AIOKafkaConsumer, "commit", lambda *_: True),
    "publish": (RedisStore, "publish", lambda *_: True),
}


def _prepare(log):
    with log.open("ab") as output:
        os.dup2(output.fileno(), 2)
    for name in [name for name in os.environ if name.startswith("HEADSTART_")]:
        del os.environ[name]


def run_other(command, code, log):
    """Becomes another checkout's server, into which no fault can be put."""
    _prepare(log)
    os.chdir(code)
    os.execve(sys.executable, [sys.executable, "-m", "headstart", *command], os.environ | {"OMP_NUM_THREADS": "1"})


def run(command, pipe, log):
    _prepare(log)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()

    def obey():
        try:
            while True:
                command, *arguments = pipe.recv()
                command(pipe, *arguments)
        except (EOFError, OSError):
            os._exit(1)  # the suite has gone

    threading.Thread(target=obey, daemon=True).start()
    main(command)


def signal_at(pipe, step, when, number):
    """Signals itself once, just before or just after a step."""
    _hook(pipe, *STEPS[step], when, number)


def die_before_counting(pipe, subscription):
    """Dies once a poll of this subscription is committed, before its resume offsets and counts are."""

    def applies(stored, *_):
        return stored.subscription.name == subscription

    _hook(pipe, SubscriptionOffsets, "write", applies, "before", signal.SIGKILL)


def die_while_judging(pipe, session, count, when):
    """Dies at the step that stores the judgement of so many of this session's stories."""

    def applies(lease, writes):
        nonlocal count
        count -= sum(name.startswith("story:") for name in writes.parts) if lease.session == session else 0
        return count <= 0

    _hook(pipe, RedisStore, "publish", applies, when, signal.SIGKILL)


def _hook(pipe, owner, name, applies, when, number):
    original = getattr(owner, name)

    def strike():
        pipe.send("struck")
        os.kill(os.getpid(), number)

    async def hooked(self, *arguments, **options):
        armed = applies(*arguments)
        if armed:
            setattr(owner, name, original)
        if armed and when == "before":
            strike()
        result = await original(self, *arguments, **options)
        if armed and when == "after":
            strike()
        return result

    setattr(owner, name, hooked)


def _in_next_passes(pipe, count, mishap):
    original = Runner.run

    def hooked(*arguments):
        nonlocal count
        if not (count := count - 1):
            Runner.run = original
            pipe.send("struck")
        mishap()
        return original(*arguments)

    Runner.run = hooked


def stall(pipe, seconds):
    _in_next_passes(pipe, 1, lambda: time.sleep(seconds))


def exhaust_memory(pipe, passes):
    _in_next_passes(pipe, passes, lambda: torch.empty(2**60, dtype=torch.uint8))


def plant_late_invalidation(_pipe):
    """A commit is acknowledged a moment before it is made."""
    original, pending = RedisStore.commit, set()

    async def later(*arguments, **options):
        await asyncio.sleep(0.3)
        await original(*arguments, **options)

    async def commit(*arguments, **options):
        pending.add(asyncio.create_task(later(*arguments, **options)))
        return True

    RedisStore.commit = commit


def plant_forgotten_offsets(_pipe):
    """A session takes a message again when it is delivered again."""
    original, forgotten = feed.take_feed, {"offsets": {}, "progress": {}}
    feed.take_feed = lambda state, *rest: original(state.changed(**forgotten), *rest)


def plant_unstored_journal(_pipe):
    """A commit stores no history, and its firings wait only in memory."""
    original = RedisStore.commit

    def commit(store, lease, writes, receipt=None):
        return original(store, lease, replace(writes, rows={}, outbox=[]), receipt)

    RedisStore.commit = commit


def plant_dropped_late_records(_pipe):
    """A session takes no bar that is older than its newest."""
    original = append.Draft._count_new
    append.Draft._count_new = lambda draft, seconds: seconds > draft._newest and original(draft, seconds)


def plant_forgotten_stories(_pipe):
    """A new owner does not go on with the stories that were waiting for the model."""
    original = core.resumed
    core.resumed = lambda checkpoint, *rest: original(checkpoint.changed(waiting=None), *rest)


BUGS = {
    "late-invalidation": plant_late_invalidation,
    "forgotten-offsets": plant_forgotten_offsets,
    "unstored-journal": plant_unstored_journal,
    "dropped-late-records": plant_dropped_late_records,
    "forgotten-stories": plant_forgotten_stories,
}
