"""A GPU that is short of memory, has failed, or cannot be used. On a CPU, torch is made to report what CUDA does."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from headstart.engine.engine import MIN_PASS_TOKENS, Engine
from headstart.engine.jobs import Job, Priority
from headstart.infra.process import gpu
from headstart.schemas.errors import HeadstartError, Unavailable, UnusableModel
from headstart.sessions.prompt.branches import Branch
from tests.support.models import assert_equals_fresh, load

ILLEGAL = "CUDA error: an illegal memory access was encountered"
TRUNK, ASK = tuple(range(10, 70)), Branch((5, 6, 7))


def failing(model, message, above_tokens=0):
    def decoder(batch):
        if len(batch.tokens) > above_tokens:
            raise RuntimeError(message)
        return model.runner.decoder(batch)

    return replace(model, runner=replace(model.runner, decoder=decoder))


def ask(engine):
    return engine.submit(Job(TRUNK, [ASK], Priority.QUERY)).readings[0].result(60)


def illegal(*_):
    raise RuntimeError(f"{ILLEGAL}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")


@pytest.mark.parametrize(
    "message",
    ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"],
)
def test_a_pass_is_split_however_cuda_reports_a_lack_of_memory(tiny, tiny_model, message):
    with Engine(failing(tiny_model, message, above_tokens=MIN_PASS_TOKENS)) as engine:
        assert_equals_fresh(tiny, TRUNK + ASK.tokens, ask(engine).top_logits)


def test_an_error_that_leaves_the_device_working_fails_only_its_pass(tiny_model):
    with Engine(failing(tiny_model, "CUDA error: invalid argument")) as engine:
        with pytest.raises(HeadstartError, match="a pass of the model failed"):
            ask(engine)
        engine.check_alive()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_after_a_fatal_error_the_engine_is_not_alive(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "synchronize", illegal)
    with Engine(failing(tiny_model, ILLEGAL)) as engine:
        with pytest.raises(Unavailable):
            ask(engine)
        with pytest.raises(Unavailable, match="restart the worker"):
            engine.check_alive()
    assert f"only a restart will help: {ILLEGAL}\n" in caplog.text


def test_a_fatal_error_while_loading_refuses_the_model(tiny, monkeypatch):
    monkeypatch.setattr(torch.cpu, "synchronize", illegal)
    monkeypatch.setattr("headstart.engine.backends.general.collect", illegal)
    with pytest.raises(UnusableModel, match="the GPU has failed"):
        load(tiny, general=True)


UNKNOWN_TOKEN = """
import sys
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.engine.model.loader import load_model
from headstart.infra.settings import ModelSettings
from headstart.sessions.prompt.branches import Branch

with Engine(load_model(ModelSettings(sys.argv[1], pool_mb=1, general=True))) as engine:
    engine.submit(Job((10**6,), [Branch((5,))], Priority.QUERY)).readings[0].exception(60)
    engine.check_alive()
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_real_failed_assertion_in_a_kernel_stops_the_engine(tiny):
    """In a process of its own, whose CUDA is of no more use afterwards."""
    done = subprocess.run([sys.executable, "-c", UNKNOWN_TOKEN, tiny], capture_output=True, text=True)
    assert "the GPU has failed" in done.stderr
    assert "restart the worker" in done.stderr


@pytest.mark.parametrize(
    ("boards", "visible", "warned"), [(1, None, True), (1, "0", True), (1, "", False), (0, None, False)]
)
def test_a_gpu_that_torch_cannot_use_is_warned_of_unless_it_was_hidden(
    tiny, monkeypatch, caplog, boards, visible, warned
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpu, "boards", lambda: ["board"] * boards)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    load(tiny, general=True)
    assert ("update the driver" in caplog.text) == warned
