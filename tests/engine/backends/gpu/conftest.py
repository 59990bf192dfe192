import pytest
import torch

from tests.engine.backends.gpu import DEVICE
from tests.support.models import load


@pytest.fixture
def on_device(monkeypatch):
    monkeypatch.setattr("headstart.engine.model.loader.best_device", lambda: DEVICE)
    monkeypatch.setattr("headstart.engine.model.assembly.pack_linears", lambda _: None)


@pytest.fixture
def plain_model(on_device, monkeypatch):
    """Loads a model in float32, on the general path."""
    monkeypatch.setattr("headstart.engine.model.loader.best_dtype", lambda _: torch.float32)
    return lambda folder, **settings: load(folder, general=True, **settings)


@pytest.fixture
def general(plain_model, tiny):
    return plain_model(tiny).runner.decoder
