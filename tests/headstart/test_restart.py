"""A server in its own process, killed and started again."""

import pytest

from headstart.local.processes import free_port, local_server
from tests.support.api import FIRES, calling, path
from tests.support.data import record, records


@pytest.mark.parametrize("on_redis", [False, True])
@pytest.mark.slow
async def test_what_was_acknowledged_survives_a_kill(tmp_path, tiny, redis_url, on_redis):
    arguments = ["serve", "--model", tiny, "--pool-mb", 1, "--data-dir", tmp_path, *(["--redis", redis_url] * on_redis)]
    port, rollback = free_port(), {"body": {"records": 1}, "headers": {"Idempotency-Key": "once"}}
    with local_server(arguments, port) as server:
        async with calling(server.url) as api:
            await api.ok("PUT", path("SPY"), FIRES)
            await api.push("SPY", records(6), wait=False)
            await api.ok("POST", path("SPY", "rollback"), **rollback)
            await api.push("SPY", [record(9)], wait=False)
        server.process.kill()
    with local_server(arguments, port) as server:
        async with calling(server.url) as api:
            assert await api.ok("POST", path("SPY", "rollback"), **rollback) == {"version": 3}
            assert (await api.ready())["records"] == 6
            assert ((await api.ask())["version"], (await api.ask())["path"]) == (4, "fast")
    assert server.process.returncode == 0
