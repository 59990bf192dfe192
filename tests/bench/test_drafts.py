"""That the benchmark of drafts measures what it names. No test here looks at how fast anything is."""

import pytest

from headstart.bench.intervals import ratio_of
from headstart.bench.rig import scratch_rig
from headstart.bench.speed import drafts
from headstart.infra.settings import ModelSettings
from tests.support.drafts import save_like
from tests.support.servers import require
from tests.support.tables import nothing


def test_scores():
    assert drafts.last_number("3 - 4 makes $1,200.50.") == 1200.5
    first, *_ = sample = drafts.sample_of(None, 50)
    assert (sample[:5], len({each.prompt for each in sample})) == (drafts.sample_of(None, 5), 50)
    assert (first.is_right(", ".join(first.facts)), first.is_right(first.prompt)) == (True, False)
    assert ratio_of([2, 20, 200], [1, 10, 100]) == "2.00 (2.00 to 2.00)"


@pytest.mark.slow
def test_only_the_small_model_alone_changes_the_text(tmp_path, tiny):
    require("redis-server", "redis-server")
    (problems := tmp_path / "gsm8k.jsonl").write_text('{"question": "1 + 1?", "answer": "So.\\n#### 2"}\n')
    draft_model = save_like(tiny, tmp_path / "draft")
    with (
        scratch_rig(ModelSettings(tiny, pool_mb=8), more=[f"--draft-model={draft_model}"]) as pair,
        scratch_rig(ModelSettings(draft_model, pool_mb=8)) as small,
    ):
        (rows,) = drafts.measure(pair, small, drafts.sample_of(problems, 9), 64, nothing).values()
    assert [(row["same text"], row["way"]) for row in rows] == list(zip((1, 1, 1, 0), drafts.WAYS, strict=True))
