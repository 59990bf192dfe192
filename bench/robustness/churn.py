"""Whether memory and Redis level off while records flow, and sessions are made and deleted."""

from headstart.bench.rig import Tables
from headstart.bench.robustness.scratch_server import PROFILE, ScratchServer, bar

RECORDS, ROUNDS = 1_000_000, 10
LASTING, PASSING = 50, 250
# So many of the passing sessions are fed over HTTP, under idempotency keys.
PUSHED_ONE_IN = 5
# Streams that have a cap. Growth in them is no leak, so each gets a column.
CAPPED = "history", "events"


def measure(server: ScratchServer, scale: float) -> Tables:
    topic, rows, records = server.new_feed(), [], 0
    lasting = [f"S{number}" for number in range(max(1, round(LASTING * scale)))]
    count = max(2, round(PASSING * scale))
    each = max(1, round(RECORDS * scale) // ROUNDS // len(lasting))
    for turn in range(ROUNDS):
        passing = [f"P{turn}-{number}" for number in range(count)]
        pushed = passing[::PUSHED_ONE_IN]
        server.feed(topic, lasting, range(turn * each, (turn + 1) * each))
        server.feed(topic, [session for session in passing if session not in pushed], range(4))
        for session in pushed:
            server.call("PUT", f"/v1/sessions/{session}", PROFILE)
            for minute in range(4):
                batch, key = {"records": [bar(minute)]}, {"Idempotency-Key": str(minute)}
                server.call("POST", f"/v1/sessions/{session}/records", batch, headers=key)
        for session in passing:
            server.call("DELETE", f"/v1/sessions/{session}")
        records += len(lasting) * each + 4 * count
        row = {"records": records, "sessions deleted": (turn + 1) * count, "worker MB": server.resident_mb()}
        keys = server.redis.keys()
        # Redis's own total includes its clients' buffers and its log's.
        sizes = {key: (server.redis.memory_usage(key, samples=0) or 0) / 2**10 for key in keys}
        row |= {"Redis keys": len(keys), "Redis KB": sum(sizes.values())}
        for kind in CAPPED:
            row[f"{kind} KB"] = sum(size for key, size in sizes.items() if key.endswith(f":{kind}".encode()))
        rows.append(row)
    return {"Records, with sessions made and deleted": rows}
