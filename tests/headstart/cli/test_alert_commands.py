import asyncio
import json

import pytest

from headstart.client import Client
from headstart.local.processes import free_port, local_server
from tests.headstart.cli.test_commands import run
from tests.support.api import eventually
from tests.support.data import START, record


@pytest.mark.slow
def test_alerts_and_history(tmp_path, tiny):
    host = f"127.0.0.1:{free_port()}"
    command = ["serve", "--model", tiny, "--pool-mb", 2, "--data-dir", tmp_path, "--allow-webhook", host]
    with local_server(command) as server, Client(server.url) as client:

        def output(*arguments, status=0):
            return run(*arguments, status=status, HEADSTART_URL=server.url).output

        client.put_session("SPY")
        client.put_standing("SPY", "last", expression="close")
        assert "whsec_" in output("alert", "add", "quiet", "close < 0", "--webhook", f"http://{host}/hooks")
        output("alert", "add", "up", "--when", "close > 100", "--sessions", "SPY,QQQ", "--cooldown-s", 60)
        assert "clsoe" in output("alert", "add", "typo", "clsoe > 1", status=1)
        listed = output("alert", "list")
        assert ("SPY,QQQ" in listed, f"http://{host}/hooks" in listed, "whsec_" in listed) == (True, True, False)
        for minute in range(2):
            client.push("SPY", [record(minute)])
        assert " ".join(output("history", "SPY", "up").split()).endswith("alert up fired (past) computed close = 101")
        lines = output("history", "SPY", "last", "--from", START, "--to", "2023-11-15", "--json").splitlines()
        assert [json.loads(line)["value"] for line in lines] == [100, 101]
        assert output("history", "SPY", "--kind", "alert", "--csv").splitlines()[1].startswith("alert,up,")
        (old := tmp_path / "QQQ.csv").write_text("time,symbol,close\n2024-03-01,QQQ,1\n2024-03-02,QQQ,2\n")
        hooked = "close > 1", "--webhook", f"http://{host}/hooks"
        assert "--deliver-past" in output("alert", "add", "old", *hooked)
        assert "--deliver-past" not in output("alert", "add", "sent", *hooked, "--deliver-past")
        assert "Firings of old, quiet on records older than the alert are kept" in output("replay", old)
        asyncio.run(eventually(lambda: "old did not send its firings" in output("alert", "list")))
        for name in ("old", "sent"):
            output("alert", "remove", name)
        output("alert", "add", "up", "close > 100", "--paused")
        assert "up is paused" in output("alert", "list")
        output("alert", "remove", "up")
        assert [json.loads(line)["name"] for line in output("alert", "list", "--json").splitlines()] == ["quiet"]


def test_allow_webhook_takes_a_host_and_no_url():
    assert "HOST:PORT" in run("serve", "--allow-webhook", "http://127.0.0.1/x", status=2).output
