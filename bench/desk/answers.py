"""A standing expression's answer against a ready trend, over HTTP and Redis."""

from headstart.bench.desk.workload import EXPRESSIONS, FIRST_BARS
from headstart.bench.rig import Rig, Tables
from headstart.bench.workload import profile_of
from headstart.local.stopwatch import Samples
from headstart.schemas.errors import HeadstartError
from headstart.schemas.queries import Query

SESSION, TREND = "desk", "ready trend"
QUERIES = {
    TREND: Query(),
    "standing expression": Query(expression=EXPRESSIONS["oversold"]),
    "ad-hoc expression": Query(expression="roc(close, 6) < -2 and rsi(close, 13) < 30"),
    "factual question": Query(question="What's the last price?"),
}
IN_A_ROW = 20


def measure(rig: Rig, rounds: int) -> Tables:
    rig.create(SESSION, profile_of(32))
    rig.client.put_standing(SESSION, "oversold", expression=EXPRESSIONS["oversold"])
    rig.publications.wait_for(SESSION, rig.push(SESSION, FIRST_BARS))
    rig.settle()
    samples = Samples()
    for name, query in [*QUERIES.items()] * rounds:
        for _ in range(IN_A_ROW):
            answer, milliseconds = rig.stopwatch.ask(SESSION, query)
            if not (answer.path == "fast" if name == TREND else answer.basis == "computed"):
                raise HeadstartError(f"the {name} took the {answer.path} path, and was {answer.basis}")
            samples.record(name, milliseconds)
    rig.client.delete_session(SESSION)
    found = samples.latencies()
    rows = [
        {
            "query": name,
            "p50 ms": each.p50_ms,
            "p99 ms": each.p99_ms,
            "p50 over trend": each.p50_ms / found[TREND].p50_ms,
        }
        for name, each in found.items()
    ]
    return {"Computed answers over HTTP and Redis": rows}
