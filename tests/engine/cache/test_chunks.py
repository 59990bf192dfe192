"""Keys and values that are copied out of the pool and into it again, against plain transformers."""

import numpy as np
import pytest
import torch

from headstart.engine.batch import Span, Wanted
from headstart.engine.cache.chunk_cache import ChunkCache
from headstart.engine.cache.chunks import Chunk, ChunkedRope, Injection
from headstart.engine.jobs import Export, Job, Pin, Priority
from headstart.schemas.errors import Unavailable
from tests.engine.test_engine import ASK, Rig, check
from tests.support.models import load, reference, save_tiny_model

CONTEXT, NOTE, OTHER = tuple(range(10, 30)), tuple(range(40, 52)), tuple(range(60, 67))
SCALED = {"rope_theta": 10000.0, "factor": 8.0, "original_max_position_embeddings": 128}
LLAMA_3 = {"rope_parameters": SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}}
YARN = {"rope_parameters": SCALED | {"rope_type": "yarn"}}
MODELS = {
    "llama": ("llama", {}, False),
    "general path": ("llama", {}, True),
    "llama 3": ("llama", LLAMA_3, False),
    "yarn": ("qwen2", YARN, False),
    "normed keys": ("qwen3", {}, False),
    "partly rotated": ("phi3", {"partial_rotary_factor": 0.5}, False),
    "two frequencies": ("gemma3_text", {"layer_types": ["sliding_attention", "full_attention"]}, False),
    "an unrotated layer": ("smollm3", {"no_rope_layers": [1, 0]}, False),
}


def encoded(rig, context, *notes):
    starts = np.cumsum([len(context), *map(len, notes)]).tolist()
    export = Export(list(map(range, starts, starts[1:])))
    rig.engine.submit(Job(sum(notes, context), [], Priority.QUERY, export=export))
    rig.finish()
    return export.chunks.result(0)


def injecting(rig, trunk, start, chunks, **more):
    return rig.engine.submit(Job(trunk, [ASK], Priority.QUERY, injection=Injection(start, chunks), **more))


@pytest.mark.parametrize("name", MODELS)
def test_a_note_is_right_in_its_true_context_and_at_any_other_position(tmp_path, name):
    architecture, settings, general = MODELS[name]
    model = load(folder := save_tiny_model(tmp_path, architecture, **settings), general=general)
    rig = Rig(model)
    (note,) = encoded(rig, CONTEXT, NOTE)
    job = injecting(rig, CONTEXT + NOTE + OTHER, len(CONTEXT), [note])
    assert rig.finish() == [len(CONTEXT + OTHER + ASK.tokens)]
    check(folder, job)

    # Far past the length that the scaled models were trained on, and in scattered cells.
    shift, (whole,) = 700, encoded(rig, (), CONTEXT)
    cells = np.r_[5:12, 100 : 100 + len(CONTEXT) - 7]
    model.runner.rope.inject([whole], cells, shift)
    positions = np.arange(shift, shift + len(CONTEXT) + 1)
    (result,) = model.runner.run([[Span((5,), positions[-1:], np.r_[cells, 200], Wanted(1, logits=True))]])
    with torch.inference_mode():
        plain = reference(folder)(torch.tensor([[*CONTEXT, 5]]), position_ids=torch.tensor(positions)[None])
    np.testing.assert_allclose(result.logits[0], plain.logits[0, -1], atol=2e-3)


@pytest.mark.parametrize("architecture", ["gpt2", "cohere"])
def test_learned_positions_and_interleaved_pairs_are_not_moved(tmp_path, architecture):
    assert load(save_tiny_model(tmp_path, architecture)).runner.rope is None


def test_injected_cells_serve_no_plain_prompt_and_all_come_back(tiny_model, tiny):
    rig = Rig(tiny_model, pass_tokens=16)
    chunks = encoded(rig, (7, 8, 9), NOTE, OTHER)
    trunk = CONTEXT + OTHER + NOTE
    jobs = [injecting(rig, trunk, len(CONTEXT), chunks[::-1], pin=Pin("chat")), rig.submit(trunk)]
    jobs += [
        injecting(rig, CONTEXT + OTHER, len(CONTEXT), chunks[1:]),
        injecting(rig, trunk, len(CONTEXT), chunks[::-1]),
    ]
    assert sum(rig.finish()) == len(trunk) + 4 * len(ASK.tokens)
    check(tiny, jobs[1])
    first, plain, _, again = (dict(job.readings[0].result(0).top_logits) for job in jobs)
    assert again == pytest.approx(first, abs=1e-4)
    assert first != pytest.approx(plain, abs=1e-2)
    rig.engine.forget("chat")
    rig.finish()
    assert rig.held == 0


def test_a_copy_that_fails_leaves_no_cells_and_the_engine_goes_on(tiny_model, tiny, monkeypatch):
    rig = Rig(tiny_model)
    chunks = encoded(rig, CONTEXT, NOTE)
    with monkeypatch.context() as patch:
        patch.setattr(ChunkedRope, "inject", lambda *_: torch.empty(2**60))
        failed = injecting(rig, CONTEXT + NOTE, len(CONTEXT), chunks, pin=Pin("chat"))
        rig.finish()
    assert isinstance(failed.readings[0].exception(0), Unavailable)
    assert rig.held == 0
    job = injecting(rig, CONTEXT + NOTE, len(CONTEXT), chunks)
    rig.finish()
    check(tiny, job)


def test_the_cache_moves_the_least_recent_to_the_host_and_then_drops_it():
    chunks, moves = {name: Chunk(torch.zeros(1, 1, 1, 1), torch.zeros(1, 1, 1, 1)) for name in "abcd"}, []
    cache = ChunkCache(16, 8, lambda chunk, to_device: moves.append((chunk, to_device)))
    for name in "abc":
        cache.put(name, chunks[name])
    assert cache.get("a") is chunks["a"]
    cache.put("d", chunks["d"])
    assert moves == [(chunks["a"], False), (chunks["a"], True), (chunks["b"], False), (chunks["c"], False)]
    assert ([name for name in "abcd" if name in cache], cache.sizes) == (["a", "c", "d"], {"device": 16, "host": 8})
    cache.drop("c")
    assert (cache.get("c"), cache.free) == (None, 8)
