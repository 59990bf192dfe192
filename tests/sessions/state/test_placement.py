from headstart.schemas.mutations import Feed
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state import mutations, placement
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.data import record


def home_after(partitions):
    deliveries = [{"topic": "news", "partition": 9, "offset": 0, "records": [{"time": 0, "text": "first"}]}]
    deliveries += [
        {"topic": "t", "partition": each, "offset": n, "records": [record(n)]} for n, each in enumerate(partitions)
    ]
    return mutations.apply(Checkpoint(id="SPY"), Feed(subscription="s", defaults={}, deliveries=deliveries))[0].home


def test_a_home_follows_prices_that_have_moved_for_good_and_never_headlines():
    assert [home_after(each) for each in ([], [0, 1, 2] * 99, [0] + [1] * 64)] == [None, "s/t:0", "s/t:1"]


def test_a_worker_that_leaves_changes_only_its_own_share():
    workers = [WorkerInfo(address=address, kafka=False) for address in "abc"]
    before, after = ([placement.by_hash(str(n), among).address for n in range(300)] for among in (workers, workers[:2]))
    assert all(before.count(address) > 70 for address in "abc")
    assert all(then == now for then, now in zip(before, after, strict=True) if then != "c")
