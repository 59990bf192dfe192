from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from headstart.engine.adapter import Adapter
from headstart.engine.backends.gpu import selection
from headstart.engine.backends.gpu.selection import FUSED, MODULES
from headstart.engine.batch import Wanted, plain_span
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.infra.process import metrics
from headstart.schemas.lessons import FILES
from headstart.sessions.prompt.branches import Branch
from tests.engine.backends.contract import assert_keeps_the_contract
from tests.engine.backends.gpu import DEVICE, new_capture
from tests.support.lessons import peft_scores, save_lesson
from tests.support.models import assert_equals_fresh, save_tiny_model

LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def bucketed(runner, name, sizes, capture=None):
    return replace(runner, decoder=selection.build(name, runner.decoder, sizes, capture or new_capture()))


def ungraphed():
    return metrics.UNGRAPHED_PASSES._value.get()


@pytest.mark.parametrize(
    ("name", "architecture", "settings"),
    [
        (FUSED, "llama", {"rope_parameters": LLAMA_3_ROPE, "attention_bias": True, "mlp_bias": True}),
        (FUSED, "qwen2", {"num_attention_heads": 3, "num_key_value_heads": 1, "hidden_size": 36}),
        (FUSED, "qwen3", {"head_dim": 24, "num_attention_heads": 2, "num_key_value_heads": 1}),
        (MODULES, "gpt2", {}),
    ],
)
def test_padded_passes_equal_a_fresh_pass(tmp_path, plain_model, name, architecture, settings):
    folder, before = save_tiny_model(tmp_path, architecture, jitter=True, **settings), ungraphed()
    assert_keeps_the_contract(folder, bucketed(plain_model(folder).runner, name, [2, 32, 96]), seed=3)
    # The last two passes want hidden states.
    assert ungraphed() - before == (0 if name == FUSED else 2)


def test_keys_that_are_split_among_programs_give_the_same(plain_model, tiny, monkeypatch):
    monkeypatch.setattr("headstart.engine.backends.gpu.attention.processors", lambda _: 5)
    runner, prompt = plain_model(tiny).runner, tuple(range(5, 305))
    runner.run([[plain_span(prompt[:-2], np.arange(298), Wanted())]])
    runner = bucketed(runner, FUSED, [2])
    assert runner.decoder.kind.attention.splits(1, 2) == 5
    (result,) = runner.run([[plain_span(prompt[-2:], np.arange(300), Wanted(1, top=5))]])
    assert_equals_fresh(tiny, prompt, zip(result.top_tokens[0].tolist(), result.top_logits[0].tolist(), strict=True))


def test_lessons_that_are_loaded_after_the_capture_share_a_graph_and_each_equals_peft(tmp_path, plain_model):
    folder = save_tiny_model(tmp_path / "model", num_hidden_layers=3, intermediate_size=150, initializer_range=0.15)
    model, before = plain_model(folder), ungraphed()
    model = replace(model, runner=bucketed(model.runner, FUSED, [64]))
    window, headline = {"question": "High?", "choices": ["a", "b"]}, {"about": "headline"}
    saved = [
        save_lesson(model, tmp_path / str(seed), window | more, seed=seed)
        for seed, more in enumerate([{}, {}, headline])
    ]
    adapters = [Adapter.from_files({name: (path / name).read_bytes() for name in FILES}, DEVICE) for _, path in saved]
    for (lesson, _), adapter in zip(saved, adapters, strict=True):
        model.runner.add_adapter(lesson.id, adapter)
    taught = [Branch(model.tokenizer.encode(lesson.cue), adapter=lesson.id) for lesson, _ in saved[:2]]
    engine, trunk, news = Engine(model, 64), tuple(range(10, 20)), tuple(range(40, 59))
    asked = engine.submit(Job(trunk, [*taught, Branch((5, 6))], Priority.QUERY))
    judged = engine.submit(Job((), [Branch(news, adapter=saved[2][0].id)], Priority.QUERY))
    while engine.step():
        pass
    prompts = [trunk + taught[0].tokens, trunk + taught[1].tokens, news]
    for reading, (_, path), prompt in zip([*asked.readings[:2], *judged.readings], saved, prompts, strict=True):
        assert reading.result(0).scores == pytest.approx(peft_scores(folder, path, prompt), abs=1e-3)
    assert_equals_fresh(folder, (*trunk, 5, 6), asked.readings[2].result(0).top_logits)
    assert ungraphed() == before


@pytest.mark.parametrize("name", [FUSED, MODULES])
def test_4_bit_layers_give_what_their_written_out_weights_do(tmp_path, plain_model, name):
    runner = plain_model(save_tiny_model(tmp_path, "qwen2", jitter=True), quantize="int4").runner
    groups = [[plain_span(tuple(range(9)), np.arange(9), Wanted(9, logits=True))]]
    (expected,), (found,) = runner.run(groups), bucketed(runner, name, [16]).run(groups)
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-3)


@pytest.mark.parametrize("name", [FUSED, MODULES])
def test_padding_writes_to_no_cell_of_the_budget(plain_model, tiny, name):
    runner = bucketed(plain_model(tiny).runner, name, [8])
    runner.run([[plain_span((5, 6, 7), np.array([90, 40, 300]), Wanted(1, top=1))]])
    written = runner.pool.keys[0][0, 34 : runner.pool.cells].any(dim=-1).nonzero().flatten() + 34
    assert written.tolist() == [40, 90, 300]


def test_a_pass_that_fits_no_graph_is_right_and_counted_and_logged_once(plain_model, tiny, caplog):
    before = ungraphed()
    assert_keeps_the_contract(tiny, bucketed(plain_model(tiny).runner, FUSED, [1]), seed=0)
    assert ungraphed() - before == 4
    assert caplog.text.count("outside the CUDA graphs") == 1


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        shapes = [tuple(each.shape) for each in arguments if isinstance(each, torch.Tensor)]
        self.calls.append((operator.name(), shapes))
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("name", [FUSED, MODULES])
def test_a_bucket_always_runs_the_same_operations_and_none_waits_for_the_device(plain_model, tiny, name):
    recorded = []

    def recording(step):
        def replay():
            with Recorder() as recorder:
                result = step()
            recorded.append(recorder.calls)
            return result

        return replay

    runner, top = bucketed(plain_model(tiny).runner, name, [8], recording), Wanted(1, top=1)
    runner.run([[plain_span((4, 5, 6, 7), np.arange(4), Wanted())]])
    runner.run([[plain_span((1, 2), np.arange(6), top)], [plain_span((3,), np.array([50]), top)]])
    assert recorded[0] == recorded[1]
    names = {name.removeprefix("aten::") for name, _ in recorded[0]}
    assert "embedding" in names
    assert not names & {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "masked_select"}
