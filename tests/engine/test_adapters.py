"""A taught answer equals a plain PEFT pass with the same adapter, whatever its neighbours."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from headstart.engine.adapter import Adapter
from headstart.engine.backends.cpu import compiler
from headstart.engine.backends.cpu.decoder import CompiledDecoder
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.engine.teaching import network, recipes, training
from headstart.engine.teaching.network import LabelledPrompt
from headstart.schemas.lessons import FILES, WEIGHTS_FILE
from headstart.sessions.prompt.branches import Branch
from tests.support.lessons import peft_scores, save_lesson
from tests.support.models import assert_equals_fresh, load, reference, save_tiny_model
from tests.support.servers import require

CPU = torch.device("cpu")
# No size is a multiple of a vector.
SIZES = {
    "num_hidden_layers": 8,
    "hidden_size": 36,
    "intermediate_size": 50,
    "num_attention_heads": 6,
    "jitter": True,
    "initializer_range": 0.15,
}
WINDOW, HEADLINE = (
    {"question": "High?", "choices": list("abc")},
    {"question": "Good?", "choices": ["y", "n"], "about": "headline"},
)


def files_in(folder):
    return {name: (folder / name).read_bytes() for name in FILES}


@pytest.mark.parametrize(
    ("architecture", "decoder", "pass_tokens"),
    [
        ("llama", "compiled", 256),
        ("llama", "compiled", 7),
        ("llama", "int16", 256),
        ("qwen3", "narrow", 256),
        ("llama", "general", 256),
        ("gemma2", "general", 7),
    ],
)
def test_many_lessons_share_a_pass_and_each_equals_peft(tmp_path, monkeypatch, architecture, decoder, pass_tokens):
    if decoder != "general":
        require("cc", "gcc")
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if decoder == "narrow":
        monkeypatch.setattr(compiler, "FLAGS", [*compiler.FLAGS, "-U__AVX512BW__", "-U__AVX2__"])
    folder = save_tiny_model(tmp_path / "model", architecture, **SIZES)
    model = load(folder, "int16" if decoder == "int16" else "float32", general=decoder == "general")
    assert isinstance(model.runner.decoder, CompiledDecoder) == (decoder != "general")
    saved = [
        save_lesson(model, tmp_path / str(seed), query, seed=seed)
        for seed, query in enumerate([WINDOW] * 3 + [HEADLINE])
    ]
    adapters = [Adapter.from_files(files_in(path), CPU) for _, path in saved]
    for (lesson, _), adapter in zip(saved, adapters, strict=True):
        model.runner.add_adapter(lesson.id, adapter)
    assert len({adapter.depth for adapter in adapters}) == 2

    taught = [Branch(model.tokenizer.encode(lesson.cue), adapter=lesson.id) for lesson, _ in saved[:3]]
    news, plain = Branch(tuple(range(40, 69)), adapter=saved[3][0].id), Branch((5, 6, 7))
    engine = Engine(model, pass_tokens)
    jobs = [
        engine.submit(Job(tuple(range(10, 50)), [taught[0], plain, *taught[1:]], Priority.QUERY)),
        engine.submit(Job((), [news], Priority.QUERY)),
        engine.submit(Job(tuple(range(10, 35)), [taught[1], plain], Priority.QUERY)),
    ]
    passes = sum(1 for _ in iter(engine.step, False))
    assert passes == 1 or pass_tokens == 7
    folders = {lesson.id: path for lesson, path in saved}
    for job in jobs:
        for branch, reading in zip(job.branches, job.readings, strict=True):
            if branch.adapter:
                expected = peft_scores(folder, folders[branch.adapter], job.trunk + branch.tokens)
                assert reading.result(0).scores == pytest.approx(expected, abs=1e-2 if decoder == "int16" else 1e-3)
            elif decoder != "int16":
                assert_equals_fresh(folder, job.trunk + branch.tokens, reading.result(0).top_logits)
    assert len({round(job.readings[index].result(0).scores[0], 2) for job in jobs[:1] for index in (0, 2, 3)}) == 3


def test_an_adapter_that_does_not_fit_is_refused_before_any_decoder_sees_it(tmp_path, tiny_model):
    files = files_in(save_lesson(tiny_model, tmp_path, HEADLINE)[1])
    adapter = Adapter.from_files(files, CPU)
    path, (a, b) = next(iter(adapter.updates.items()))
    for changed, reason in [
        ({"updates": {path: (a[:, 1:], b)}}, "does not fit"),
        ({"updates": {path: (a, b[1:])}}, "does not fit"),
        ({"updates": {path.replace(".0.", ".7."): (a, b)}}, "does not fit"),
        ({"updates": {path.replace(".0.", ".1."): (a, b)}}, "below the model's last layer"),
        ({"updates": {path: (a.repeat(5, 1), b.repeat(1, 5))}}, "at most 64"),
        ({"weight": np.zeros((2, 7), np.float32)}, "head does not fit"),
    ]:
        with pytest.raises(ValueError, match=reason):
            tiny_model.runner.add_adapter("bad", replace(adapter, **changed))
    with pytest.raises(ValueError, match="cannot be read"):
        Adapter.from_files(files | {WEIGHTS_FILE: files[WEIGHTS_FILE][:-9]}, CPU)


@pytest.mark.parametrize("with_trunk", [False, True])
def test_training_reads_the_same_features_as_serving(tmp_path, monkeypatch, with_trunk):
    """In float32, but for the frozen layers' states, which training keeps in bfloat16."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    folder, trunk = save_tiny_model(tmp_path / "model", **SIZES), tuple(range(10, 50))
    prompts = [LabelledPrompt(trunk, (5, 6, 7), {40: 0, 11: 1}), LabelledPrompt(trunk[3:], (5, 6, 7), {37: 0})]
    prompts = prompts if with_trunk else [LabelledPrompt((), trunk, {0: 0}), LabelledPrompt((), trunk[9:20], {0: 1})]
    frozen = network.Network(load(folder, general=True), recipes.HEADLINE)
    encoded = network.encode(frozen, prompts, tmp_path, lambda *_: None)
    features = training._Features(frozen, mean=False)(encoded)
    for found, ids in zip(
        features, (each.trunk[:end] + each.tokens for each in prompts for end in each.labels), strict=True
    ):
        plain = reference(folder)(torch.tensor([ids]), output_hidden_states=True).hidden_states[frozen.taught.stop][
            0, -1
        ]
        torch.testing.assert_close(found, torch.nn.functional.rms_norm(plain, plain.shape), atol=0.05, rtol=0)
