"""`of` reads another session's bar of the same moment: in the core, in a back-test, and across workers."""

import asyncio
import json
from math import inf

import numpy as np
import pytest
import talib

from headstart.backtest.run import run_all
from headstart.backtest.setup import Setup
from headstart.infra.store.redis.store import RedisStore
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.replay import Replay
from headstart.schemas.errors import InvalidInput
from headstart.sessions.expressions.timeline import Timeline
from headstart.worker import other_sessions
from tests.support.api import FIRES, eventually, path, serving
from tests.support.core import Driven, minutes
from tests.support.data import bar, bars_of, random_walk, record, session, write_bars

GAP = 'close - of("QQQ", close)'


def beside(driven, *bars, **profile):
    driven.context = driven.context._replace(others={"QQQ": Timeline.for_others(session("QQQ", bars, **profile))})


def test_it_reads_the_same_moment_however_far_ahead_the_other_is():
    driven = Driven(bars=bars_of(10, 20, 40))
    beside(driven, *bars_of(1, 2, 3, 4, 5))
    texts = GAP, f"({GAP})[1]", 'sma(of("QQQ", close[1]), 2)', 'of("SPY", close)'
    assert [driven.value(each) for each in texts] == [37, 18, 1.5, 40]
    beside(driven, bar(0, 1), bar(1, 2), bar(3, 4))
    assert "no bar of this moment" in driven.result(GAP).reason


def test_a_longer_bar_is_read_only_once_it_has_closed():
    driven = Driven(bars=bars_of(*[0] * 9))
    beside(driven, bar(0, 1), bar(5, 2), bar(10, 3))
    assert driven.value(GAP) == -1
    driven.push(bar(9, 0))
    assert driven.value(GAP) == -2


def test_an_answer_waits_for_the_other_and_an_alert_fires_when_it_comes_even_after_a_restart():
    driven = Driven(f"{GAP} > 0", standing={"gap": {"expression": GAP}})
    beside(driven, *bars_of(5, 5))
    assert driven.push(*bars_of(1, 1, 9, 1)) == []
    assert "gap" not in driven.state.answers.results
    driven.answer(others=inf, waited=True)
    assert driven.state.answers.results["gap"].basis == "no_data"
    beside(driven, *bars_of(5, 5, 5, 5))
    (firing,) = driven.restart()
    assert (minutes([firing]), firing.inputs, driven.value('value("gap")')) == (
        [2],
        {"close": 9, 'of("QQQ", close)': 5},
        -4,
    )


def test_bars_that_wait_for_the_other_are_not_dropped():
    driven = Driven(f"{GAP} > 0")
    driven.push(*bars_of(1, 1, 9, *[1] * 3000))
    beside(driven, *bars_of(*[5] * 3003))
    assert (minutes(driven.answer(others=inf)), len(driven.checkpoint.bars)) == ([2], 1000)


STRONG = 'roc(close, 5) - of("QQQ", roc(close, 5)) > 6'
WALKS = {symbol: random_walk(2600, symbol, seed) for seed, symbol in enumerate(["AAA", "QQQ", "ZZZ"])}


def turns(symbol):
    own, other = (talib.ROC(np.array([each.close for each in WALKS[name]]), 5) for name in (symbol, "QQQ"))
    return np.flatnonzero(np.diff((own - other > 6).astype(int), prepend=0) > 0).tolist()


def test_a_back_test_fires_as_the_arithmetic_says(tmp_path):
    (config := tmp_path / "alerts.json").write_text(json.dumps({"strong": {"when": STRONG}}))

    def run(*symbols):
        replay = Replay(
            *read_files([write_bars(tmp_path / f"{each}.jsonl", WALKS[each]) for each in symbols], Hints(), print)
        )
        return run_all(replay, Setup.read(config, None), None, {}, lambda _: None)

    assert [minutes(each.firing for each in run.fired) for run in run(*WALKS)] == [turns("AAA"), [], turns("ZZZ")]
    with pytest.raises(InvalidInput, match="no prices in these files"):
        run("AAA")


@pytest.mark.slow
async def test_across_workers(tmp_path, tiny, redis_url, monkeypatch):
    async def standing(symbol):
        return (await api.ok("GET", path(symbol, "standing", "gap")))["answer"]

    async def fired(symbol):
        found = await api.ok("GET", path(symbol, "history"), params={"kind": "alert"})
        return [each["inputs"]["roc(close, 5)"] for each in found["answers"]]

    async def until(read, condition):
        async def check():
            return condition(await read())

        await eventually(check)

    monkeypatch.setattr(other_sessions, "WAIT_SECONDS", 600)
    async with serving(tmp_path, tiny, redis=redis_url) as api, serving(tmp_path, tiny, gateway=False, redis=redis_url):
        store = await RedisStore.open(redis_url)
        await until(store.workers, lambda workers: len(workers) == 2)
        owners = {}
        for symbol in ("QQQ", *(f"S{number}" for number in range(20))):
            await api.ok("PUT", path(symbol), FIRES)
            owners[symbol] = (await store.lease(symbol)).owner
        await store.close()
        far = next(symbol for symbol, owner in owners.items() if owner != owners["QQQ"])
        await api.ok("PUT", "/v1/alerts/strong", {"when": STRONG, "sessions": [far]})
        await api.ok("PUT", path(far, "standing", "gap"), {"expression": GAP})
        sent = {name: [each.model_dump(mode="json") for each in WALKS[name]] for name in ("AAA", "QQQ")}
        # Each is in turn further ahead than the bars that a session keeps.
        for symbol, records in ((far, sent["AAA"][:1300]), ("QQQ", sent["QQQ"]), (far, sent["AAA"][1300:])):
            await api.push(symbol, records, wait=False)
        await until(lambda: fired(far), lambda firings: len(firings) == len(turns("AAA")))

        await api.push(far, [record(2600, 50)], wait=False)
        asking = asyncio.create_task(api.ask(far, expression=f"2 * ({GAP})"))
        assert await standing(far) is None
        await api.push("QQQ", [record(2600, 20), record(2601, 0.5)], wait=False)
        assert (await asking)["value"] == 60
        await until(lambda: standing(far), lambda answer: answer and answer["value"] == 30)
        await api.push("QQQ", [record(2600, 25)], wait=False)
        await until(lambda: standing(far), lambda answer: answer["value"] == 25)

        monkeypatch.setattr(other_sessions, "WAIT_SECONDS", 0.05)
        await api.push(far, [record(2602, 50)], wait=False)
        await until(lambda: standing(far), lambda answer: answer and answer["basis"] == "no_data")
        await api.ready(far)
