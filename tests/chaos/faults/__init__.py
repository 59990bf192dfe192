"""The faults. Each one makes sure that it has happened, and then mends what it broke."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.chaos import node
from tests.chaos.faults import alerts, bursts, engine, kafka, processes, records, redis_servers, timelines
from tests.chaos.floods import FLOODS
from tests.support import llama_cpp


class Fault(NamedTuple):
    inject: Callable
    times: int = 1
    """How often it comes in a round."""
    setup: str | None = None
    """The one Redis set-up in which it can happen."""
    hooked: bool = False
    """Whether it reaches into a worker's code or needs alerts, and so cannot run on another checkout's."""


FAULTS = {
    **{
        f"kill -9 {when} {step}": Fault(partial(processes.kill_at, step=step, when=when), hooked=True)
        for step in node.STEPS
        for when in ("before", "after")
    },
    **{f"SIGSTOP before {step}": Fault(partial(processes.pause_at, step=step), hooked=True) for step in node.STEPS},
    "rebalance": Fault(processes.rebalance, 2),
    "gateway killed": Fault(processes.kill_gateway, 2),
    "model stalled": Fault(processes.stall_model, hooked=True),
    "out of memory": Fault(processes.exhaust_memory, 2, hooked=True),
    "engine killed": Fault(engine.kill_engine, int(bool(shutil.which(llama_cpp.PROGRAM))), hooked=True),
    "clients hang up": Fault(processes.hang_up, 2),
    "broker restart": Fault(kafka.restart_broker),
    "topic truncated": Fault(kafka.truncate_topic),
    "topic re-created": Fault(kafka.recreate_topic),
    "worker cut off from Redis": Fault(redis_servers.cut_off),
    "Redis flush": Fault(redis_servers.flush),
    "Redis memory full": Fault(redis_servers.fill_memory),
    "Redis restart": Fault(redis_servers.restart, 3, "single"),
    "Redis failover": Fault(redis_servers.fail_over, 2, "single"),
    "Redis disk full": Fault(redis_servers.fill_disk, 2, "single"),
    "Sentinel: primary killed": Fault(redis_servers.kill_under_sentinel, 3, "sentinel"),
    "Sentinel: failover on request": Fault(redis_servers.ask_sentinel_to_fail_over, 2, "sentinel"),
    "Sentinel: one killed": Fault(redis_servers.kill_sentinel, 2, "sentinel"),
    "Cluster: primary killed": Fault(redis_servers.kill_in_cluster, 3, "cluster"),
    "Cluster: slot moves": Fault(redis_servers.move_slot, 4, "cluster"),
    "bad records": Fault(records.send_bad, 2),
    "future times": Fault(records.send_future, 2),
    "every outcome": Fault(records.send_every_outcome),
    "every outcome, and a kill": Fault(partial(records.send_every_outcome, kill=True), hooked=True),
    "two subscriptions": Fault(records.subscribe_twice),
    "disorder": Fault(timelines.send_in_disorder, 2, hooked=True),
    "disorder, and a kill": Fault(partial(timelines.send_in_disorder, kill=True), 2, hooked=True),
    **{
        f"kill -9 in a burst of headlines, by {way}": Fault(partial(timelines.kill_in_a_burst, way=way), hooked=True)
        for way in ("kafka", "http")
    },
    "damaged checkpoint, deleted": Fault(partial(records.damage_checkpoint, mend=records.delete)),
    "damaged checkpoint, rebuilt": Fault(partial(records.damage_checkpoint, mend=records.rebuild)),
    "receiver down, and a kill": Fault(partial(alerts.with_receiver_down, fault=alerts.kill), 2, hooked=True),
    "receiver down, and a failover": Fault(partial(alerts.with_receiver_down, fault=alerts.fail_over), hooked=True),
    "receiver hangs": Fault(alerts.hang_receiver, hooked=True),
    "burst of symbols": Fault(bursts.many_symbols),
    "burst of listeners": Fault(bursts.many_listeners),
    **{f"greedy tenant: {flood}": Fault(partial(bursts.greedy_tenant, flood=flood)) for flood in FLOODS},
}
