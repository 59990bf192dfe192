"""Teaching on the weights that serve, as on a GPU."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from headstart.engine.backends.int4 import Int4Linear, quantize
from headstart.engine.batch import Wanted, plain_span
from headstart.engine.teaching import network, recipes, training
from headstart.engine.teaching.network import LabelledPrompt, twin_of
from tests.support.models import load, save_tiny_model

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
PLACES = [("cpu", "int4"), *(pytest.param("cuda", each, marks=needs_cuda) for each in (None, "int4", "nf4", "int8"))]


@pytest.mark.parametrize("trunk", [(), tuple(range(60, 80))], ids=["headline", "window"])
@pytest.mark.parametrize(("device", "kind"), PLACES)
def test_a_lesson_is_learnt_with_no_second_copy_and_the_model_is_as_it_was(tmp_path, monkeypatch, device, kind, trunk):
    for module in "model.loader", "teaching.network":
        monkeypatch.setattr(f"headstart.engine.{module}.best_device", lambda: torch.device(device))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "initializer_range": 0.03}
    model = load(save_tiny_model(tmp_path, num_hidden_layers=4, **sizes), quantize=kind, general=device == "cpu")
    model = replace(model, network=model.runner.decoder.network) if device == "cpu" else model
    monkeypatch.delattr(network.Network, "_loaded")
    plain = [[plain_span((5, 6, 7), np.arange(3), Wanted(1, logits=True))]]
    (before,) = model.runner.run(plain)

    prompts = [LabelledPrompt(trunk, (10 + number, 8 + number % 2), {len(trunk): number % 2}) for number in range(48)]
    recipe = recipes.WINDOW if trunk else replace(recipes.HEADLINE, mean=False)
    adapter = training.train(model, [[each] for each in prompts], 2, recipe, lambda *_: nullcontext(lambda *_: None))

    assert all(b.any() for _, b in adapter.updates.values())
    np.testing.assert_array_equal(model.runner.run(plain)[0].logits, before.logits)
    model.runner.add_adapter("new", adapter)
    for prompt in prompts[:8]:
        cells = np.arange(len(trunk) + 2)
        spans = [plain_span(trunk, cells[:-2], Wanted())] if trunk else []
        spans.append(plain_span(prompt.tokens, cells, Wanted(1, hidden=adapter.depth), "new"))
        assert np.argmax(adapter.scores(model.runner.run([spans])[-1].hidden)) == prompt.labels[len(trunk)]


def test_4_bit_weights_give_their_gradient_and_are_not_kept_written_out_for_it():
    layer = Int4Linear.packed(quantize(torch.randn(64, 128), torch.float32), None, torch.float32)
    x, kept = torch.randn(3, 128, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.numel()) or each, lambda each: each):
        output = twin_of(layer)(x)
    output.sum().backward()
    assert max(kept, default=0) <= x.numel()
    torch.testing.assert_close(x.grad[0], layer.written_out(torch.float32).sum(0))
