"""How a GPU's free memory is shared, on a card that the tests make up."""

from pathlib import Path

import pytest
import torch

from headstart.engine.model import assembly
from headstart.engine.model.loader import load_model
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import UnusableModel
from tests.support.models import save_tiny_model

POOLS = 2**20


@pytest.fixture
def load_with_free(tiny, monkeypatch):
    on_device = assembly.default_pool_bytes
    monkeypatch.setattr(assembly, "default_pool_bytes", lambda _, draft: on_device(torch.device("cuda"), draft))

    def load(free, draft=None):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
        return load_model(ModelSettings(tiny, draft_model=draft, general=True))

    return load


def test_one_model_takes_its_share_of_the_free_memory(load_with_free):
    assert load_with_free(POOLS).runner.pool.size == pytest.approx(0.7 * POOLS, rel=0.01)


def test_two_pools_share_what_the_draft_models_weights_leave(load_with_free, tmp_path):
    draft = save_tiny_model(tmp_path, seed=1, intermediate_size=4096)
    weights = Path(draft, "model.safetensors").stat().st_size
    model = load_with_free(weights + POOLS, draft)
    assert model.runner.pool.size + model.draft.runner.pool.size == pytest.approx(0.7 * POOLS, rel=0.01)
    with pytest.raises(UnusableModel, match="no room for the draft model"):
        load_with_free(weights, draft)
