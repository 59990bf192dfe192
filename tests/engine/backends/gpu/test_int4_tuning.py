from types import SimpleNamespace

import pytest
import torch
from triton import OutOfResources

from headstart.engine.backends.gpu import int4_tuning
from headstart.engine.backends.gpu.int4_product import Tiling, candidates
from tests.engine.backends.gpu import DEVICE, needs_gpu
from tests.engine.backends.gpu.test_int4_product import layer_and_weight


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A card on which the last candidate is the fastest."""
    card = SimpleNamespace(name="one", timings=0)

    def milliseconds(layer, x, tilings):
        card.timings += 1
        return {tiling: -index for index, tiling in enumerate(tilings)}

    def choice(tokens=5, outputs=1024):
        """What a newly started server multiplies with."""
        monkeypatch.setattr(int4_tuning, "_chosen", {})
        return int4_tuning.tuned_product(
            layer_and_weight(outputs, 2048, 128, torch.float16)[0], torch.ones(tokens, 2048)
        )

    monkeypatch.setattr(int4_tuning, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(int4_tuning, "_card", lambda _: card.name)
    monkeypatch.setattr(int4_tuning, "_milliseconds", milliseconds)
    monkeypatch.setattr(int4_tuning, "multiply", lambda layer, x, tiling: tiling)
    card.choice = choice
    return card


def test_the_fastest_tiling_is_taken_and_outlives_a_restart(card):
    assert card.choice() == card.choice() == candidates(5, 1024, 2048)[-1]
    assert card.timings == 1


def test_another_size_or_card_is_timed_anew(card):
    card.choice()
    assert card.choice(tokens=40) == candidates(40, 1024, 2048)[-1]
    card.name = "another"
    card.choice()
    assert card.timings == 3


def test_a_damaged_choice_is_timed_anew(card, tmp_path):
    fastest = card.choice()
    (file,) = (tmp_path / "tilings").iterdir()
    file.write_bytes(b"\xff")
    assert (card.choice(), card.timings) == (fastest, 2)


def test_a_small_matrix_is_not_timed(card):
    assert (card.choice(outputs=64), card.timings) == (candidates(5, 64, 2048)[0], 0)


def test_each_tiling_is_given_its_own_time_and_not_that_of_its_first_run(monkeypatch):
    clock, costs = [0], {Tiling(16, 64, splits, 4, 3): cost for splits, cost in [(1, 5), (2, None), (3, 2), (4, 7)]}
    cold = set(costs)

    def multiply(layer, x, tiling):
        if costs[tiling] is None:
            raise OutOfResources(2, 1, "shared memory")
        clock[0] += costs[tiling] + 100 * (tiling in cold)
        cold.discard(tiling)
        return x

    def record_event(_):
        now = clock[0]
        return SimpleNamespace(at=now, elapsed_time=lambda end: end.at - now)

    def capture(step):
        step()
        return step

    layer = layer_and_weight(16, 128, 128, torch.float16)[0]
    cuda = {
        "get_device_properties": lambda _: SimpleNamespace(L2_cache_size=8),
        "current_stream": lambda: SimpleNamespace(record_event=record_event),
        "Event": lambda enable_timing: None,
        "synchronize": lambda: None,
    }
    for name, stand_in in cuda.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(int4_tuning, "GraphCapture", lambda: capture)
    monkeypatch.setattr(int4_tuning, "multiply", multiply)
    times = int4_tuning._milliseconds(layer, torch.ones(1, 128), list(costs))
    assert times == {tiling: cost for tiling, cost in costs.items() if cost}


@needs_gpu
def test_a_tiling_that_does_not_fit_the_card_is_left_out():
    fits, too_large = Tiling(16, 64, 1, 4, 3), Tiling(128, 128, 1, 8, 9)
    layer, x = layer_and_weight(128, 2048, 128, torch.float16)[0], torch.ones(5, 2048, device=DEVICE).half()
    times = int4_tuning._milliseconds(layer, x, [too_large, fits])
    assert list(times) == [fits]
    assert times[fits] > 0
