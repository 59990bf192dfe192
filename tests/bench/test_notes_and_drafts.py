"""That the benchmarks of notes and drafts measure what they name. No test here looks at how fast anything is."""

import json

import pytest

from headstart.bench.intervals import ratio_of
from headstart.bench.quality import locomo
from headstart.bench.rig import scratch_rig
from headstart.bench.speed import drafts, notes
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import InvalidInput
from tests.support.drafts import save_like
from tests.support.servers import require
from tests.support.tables import nothing


def test_scores():
    assert locomo.token_f1("On the 7 May!", "7 may, 2023") == pytest.approx(2 / 3)
    assert locomo.token_f1("", "the") == 0
    assert drafts.last_number("3 - 4 makes $1,200.50.") == 1200.5
    first, *_ = sample = drafts.sample_of(None, 50)
    assert (sample[:5], len({each.prompt for each in sample})) == (drafts.sample_of(None, 5), 50)
    assert (first.is_right(", ".join(first.facts)), first.is_right(first.prompt)) == (True, False)
    assert ratio_of([2, 20, 200], [1, 10, 100]) == "2.00 (2.00 to 2.00)"


@pytest.mark.slow
def test_they_run(tmp_path, tiny):
    require("redis-server", "redis-server")
    conversation = {
        "conversation": {"session_1_date_time": "1:56 pm on 8 May, 2023"},
        "observation": {"session_1_observation": {"A": [[f"It is {number}.", "D1:1"] for number in range(7)]}},
        "qa": [{"question": "When?", "answer": 2023, "category": 2}, {"question": "Why?", "category": 5}],
    }
    (file := tmp_path / "locomo.json").write_text(json.dumps([conversation]))
    (problems := tmp_path / "gsm8k.jsonl").write_text('{"question": "1 + 1?", "answer": "So.\\n#### 2"}\n')
    with pytest.raises(InvalidInput, match="not LoCoMo's"):
        locomo.read(problems)
    read, draft_model = locomo.read(file), save_like(tiny, tmp_path / "draft")
    with scratch_rig(ModelSettings(tiny, pool_mb=8), more=[f"--draft-model={draft_model}"]) as rig:
        (title,) = locomo.measure(rig, read, 5, 2, nothing)
        assert (title.startswith("1 questions"), rig.client.notes()) == (True, [])
        ((few, many),) = notes.first_token(rig, read[0], 1, nothing).values()
        assert few["prompt tokens"] < many["prompt tokens"]
        assert rig.metric("headstart_notes_injected_total") == (1 + 2) + (1 + 5 + 7)
        (rows,) = notes.retrieval(rig, read, 10, 2, nothing).values()
        assert all(row["p95 ms"] > 0 for row in rows)
        with scratch_rig(ModelSettings(draft_model, pool_mb=8)) as small:
            (rows,) = drafts.measure(rig, small, drafts.sample_of(problems, 9), 64, nothing).values()
        assert [(row["same text"], row["way"]) for row in rows] == list(zip((1, 1, 1, 0), drafts.WAYS, strict=True))
