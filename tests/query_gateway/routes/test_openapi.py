"""schemathesis, against the document that the server itself gives."""

import asyncio
import os
import subprocess
import sys

import pytest

from headstart.cluster.router import Router
from tests.support.api import serving

EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "30")
SETTINGS = """
headers = { Authorization = "Bearer root" }

[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "4xx", "504"] }
response_schema_conformance.enabled = true

# So that these get past "no such session".
[[operations]]
include-path-regex = "records|rollback|standing|query|window|history"
parameters = { id = "SPY" }
"""


@pytest.mark.slow
async def test_no_request_that_the_document_suggests_gets_a_500(tmp_path, tiny, caplog, monkeypatch):
    ask = Router.query

    def impatient(router, session_id, query, on_text):
        """A query for a version that never comes would take its full minute."""
        return ask(router, session_id, query.model_copy(update={"timeout_ms": min(query.timeout_ms, 100)}), on_text)

    monkeypatch.setattr(Router, "query", impatient)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    async with serving(tmp_path, tiny, api_key="root") as api:
        await api.create()
        document = await api.ok("GET", "/openapi.json")
        # The stream of events has no end to wait for.
        options = f"--phases=fuzzing --max-examples={EXAMPLES} --seed=0 --exclude-path=/v1/events"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url.rstrip('/')}/openapi.json"]
        command += [*options.split(), "--suppress-health-check=all"]
        result = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert f"Tested: {sum(map(len, document['paths'].values())) - 1}" in result.stdout
    assert "Exception in ASGI application" not in caplog.text
