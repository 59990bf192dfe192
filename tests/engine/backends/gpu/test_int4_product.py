from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from triton import OutOfResources

from headstart.engine.backends.gpu.int4_product import Tiling, candidates, multiply
from headstart.engine.backends.int4 import Int4Linear, Quantized
from tests.engine.backends.gpu import DEVICE, ON_GPU

# The interpreter has no bfloat16.
TYPES = [torch.float32, torch.float16, *[torch.bfloat16] * ON_GPU]


def layer_and_weight(outputs, inputs, group, dtype, shuffled=False):
    """Gives the weight from the format's definition, with scales that every type holds exactly."""
    torch.manual_seed(0)
    groups = -(-inputs // group)
    levels, zeros = torch.randint(16, (outputs, inputs), dtype=torch.uint8), torch.randint(16, (outputs, groups))
    scales, order = 2.0 ** torch.randint(-6, -2, (outputs, groups)), torch.randperm(inputs) if shuffled else None
    of_column = torch.arange(inputs) // group
    weight = (levels - zeros[:, of_column]) * scales[:, of_column]
    bias = torch.randn(outputs).to(dtype)
    layer = Int4Linear.packed(Quantized(levels, scales, zeros, group, order), bias, dtype).to(DEVICE)
    return layer, weight[:, order.argsort()] if shuffled else weight, bias


def assert_multiplies(layer, weight, bias, tokens, dtype, tile=None):
    tile = tile or candidates(tokens, *weight.shape)[0]
    x = torch.randn(tokens, weight.shape[1]).to(dtype)
    expected = x.float() @ weight.T + bias
    tolerance = 2 * max(torch.finfo(dtype).eps, 1e-5) * expected.abs().max()
    for found in multiply(layer, x.to(DEVICE), tile).float().sum(0), layer(x.to(DEVICE)).float():
        torch.testing.assert_close(found.cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("outputs", "inputs", "group", "shuffled"),
    [(128, 256, 128, False), (70, 200, 128, False), (64, 256, 32, True), (64, 192, 64, False), (16, 384, 384, False)],
)
def test_any_shape_and_group_gives_the_formats_product(dtype, outputs, inputs, group, shuffled):
    assert_multiplies(*layer_and_weight(outputs, inputs, group, dtype, shuffled), 5, dtype)


@pytest.mark.parametrize("tokens", [1, 17, 40, 90, 182, 300, *[512, 1024] * ON_GPU])
def test_it_is_right_at_every_token_count(tokens):
    assert_multiplies(*layer_and_weight(136, 1024, 128, TYPES[-1]), tokens, TYPES[-1])


@pytest.mark.parametrize("splits", [1, 2, 3, 4])
def test_splits_that_do_not_divide_the_inputs_add_up(splits):
    assert_multiplies(*layer_and_weight(64, 640, 128, TYPES[-1]), 3, TYPES[-1], Tiling(16, 64, splits, 4, 3))


@pytest.mark.parametrize("tokens", [24, 192, *[1, 48, 64, 96, 512] * ON_GPU])
def test_every_tile_that_may_be_chosen_is_right(tokens):
    layer = layer_and_weight(264, 384, 128, TYPES[-1])
    tiles = {replace(tile, splits=2) for tile in candidates(tokens, 8192, 8192)}
    assert len(tiles) > 1
    for tile in tiles:
        # The timing leaves out a tile that does not fit the card.
        with suppress(OutOfResources):
            assert_multiplies(*layer, tokens, TYPES[-1], tile)
