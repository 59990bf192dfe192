from dataclasses import replace

import numpy as np
import pytest
import torch

from headstart.engine.backends import results
from headstart.engine.backends.cpu.decoder import CompiledDecoder
from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.gpu import selection
from headstart.engine.batch import Wanted, plain_span
from tests.engine.backends.contract import assert_keeps_the_contract
from tests.support.models import load, save_tiny_model
from tests.support.servers import require


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("deeper"), jitter=True, num_hidden_layers=3)


@pytest.fixture(params=["compiled", "general", "bucketed"])
def runner(request, folder):
    if request.param == "compiled":
        require("cc", "gcc")
        runner = load(folder).runner
        assert isinstance(runner.decoder, CompiledDecoder)
        return runner
    runner = load(folder, general=True).runner
    assert isinstance(runner.decoder, GeneralDecoder)
    if request.param == "general":
        return runner
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, Triton does not interpret; gpu/test_decoders.py holds the graphs to the contract")
    return replace(runner, decoder=selection.build(selection.MODULES, runner.decoder, [2, 128, 192], lambda step: step))


def test_every_decoder_gives_what_plain_transformers_does(runner, folder):
    assert_keeps_the_contract(folder, runner, seed=1)


def test_only_what_was_wanted_is_copied_to_the_host(runner, monkeypatch):
    copied, to_host = [], results.to_host
    monkeypatch.setattr(results, "to_host", lambda *tensors: copied.extend(tensors) or to_host(*tensors))
    runner.run([[plain_span((5, 6), np.arange(2), Wanted(1, top=4, scores=(8, 9)))]])
    assert sum(tensor.numel() for tensor in copied) == 4 + 4 + 2


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"adapter": "news"}, "no adapter 'news'"),
        ({"wanted": Wanted(3, top=1)}, "a token for each wanted row"),
        ({"positions": np.arange(1)}, "a position for each token"),
        ({"wanted": Wanted(1, hidden=3)}, "passes no layer 3"),
    ],
)
def test_a_span_that_no_decoder_could_serve_is_refused(tiny_model, changed, reason):
    with pytest.raises(ValueError, match=reason):
        tiny_model.runner.run([[replace(plain_span((5, 6), np.arange(2), Wanted()), **changed)]])
