"""What differs on machines that the tests do not run on."""

import asyncio

import pynvml

from headstart import server
from headstart.infra.process.gpu import energy_meter


def test_a_loop_without_signal_handlers_still_serves():
    class AsOnWindows(asyncio.SelectorEventLoop):
        add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler

    async def serve():
        server.cancel_at_sigterm()
        return "served"

    with asyncio.Runner(loop_factory=AsOnWindows) as runner:
        assert runner.run(serve()) == "served"


def test_energy_is_that_of_the_models_board_alone(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-a": 0, "GPU-b": 1}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", [5000, 7000].__getitem__)
    assert (energy_meter("GPU-b")(), energy_meter(None)) == (7, None)
