"""That the benchmark of agents measures what it names. No test here looks at how fast anything is."""

import json

import pytest

from tests.headstart.cli.test_commands import run
from tests.support.models import save_tiny_model


@pytest.mark.slow
def test_agent_plays_every_contender_and_they_all_say_the_same(tmp_path):
    flags = (
        "--model",
        save_tiny_model(tmp_path, max_position_embeddings=4096),
        "--pool-mb",
        "4",
        "--turns",
        "2",
        "--rounds",
        "1",
        "--json",
    )
    result = run("bench", "agent", *flags)
    assert result.exit_code == 0, result.output
    turns, decoding = json.loads(result.stdout).values()
    computed = [row["p50 tokens computed"] for row in turns]
    assert computed[0] > computed[1] >= computed[2] >= computed[3]
    assert [row["same replies"] for row in turns] + [row["same text"] for row in decoding] == [True] * 7
