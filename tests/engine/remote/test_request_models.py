"""Validates our requests, and the stand-ins' replies, with vLLM's and SGLang's own models, read from their wheels.

pip download --no-deps --dest wheels vllm sglang && pip install msgspec
ENGINE_WHEELS=wheels pytest tests/engine/remote/test_request_models.py
"""

import dataclasses
import importlib
import importlib.util
import os
import sys
import zipfile
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from pydantic_core import core_schema

from headstart.chat.rules.sampling import Sampler, Sampling
from headstart.engine.jobs import Priority
from tests.engine.remote.conftest import read
from tests.engine.remote.test_engine import WITH_TEXT
from tests.support.engines import Sglang, Vllm

pytestmark = pytest.mark.skipif("ENGINE_WHEELS" not in os.environ, reason="ENGINE_WHEELS names no folder of wheels")
# Every other module of theirs is left blank, since it may need a GPU.
REAL = (
    *("vllm.entrypoints.openai.utils", "vllm.envs", "vllm.exceptions", "vllm.logprobs", "vllm.utils.collection_utils"),
    *("vllm.entrypoints.generate.base.protocol", "vllm.entrypoints.openai.completion.protocol"),
    *("vllm.entrypoints.serve.engine.protocol", "vllm.entrypoints.serve.tokenize.protocol"),
    *("sglang.api.", "sglang.srt.entrypoints.api_contract", "sglang.srt.entrypoints.openai.protocol"),
    *("sglang.srt.environ", "sglang.srt.managers.io_struct", "sglang.srt.sampling.sampling_params"),
    *("sglang.srt.utils.field_validators", "sglang.srt.utils.rid_utils", "sglang.srt.multimodal.mm_utils"),
)


class Blank(type):
    """A class that stands for any name of a blank module."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _):
        return cls

    def __call__(cls, *arguments, **_):
        return arguments[0] if arguments and callable(arguments[0]) else None

    def __get_pydantic_core_schema__(cls, *_):
        return core_schema.none_schema()


class Wheels:
    def __init__(self, folder):
        self._files = {name: wheel for wheel in map(zipfile.ZipFile, folder.glob("*.whl")) for name in wheel.namelist()}

    def find_spec(self, name, *_):
        ours = name.partition(".")[0] in ("vllm", "sglang", "zmq", "pybase64", "openai_harmony")
        return importlib.util.spec_from_loader(name, self, is_package=True) if ours else None

    def create_module(self, _):
        return None

    def exec_module(self, module):
        path = f"{module.__name__.replace('.', '/')}.py"
        if module.__name__.startswith(REAL) and path in self._files:
            exec(compile(self._files[path].read(path), path, "exec"), vars(module))
        else:
            module.__getattr__ = lambda name: self._attribute(module, name)

    def _attribute(self, module, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return (
            importlib.import_module(full)
            if (full := f"{module.__name__}.{name}").startswith(REAL)
            else Blank(name, (), {})
        )


@pytest.fixture
def theirs(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [Wheels(Path(os.environ["ENGINE_WHEELS"])), *sys.meta_path])
    return importlib.import_module


@pytest.fixture
def requests_to(stack, engine_on, tiny):
    def made(kind):
        engine = engine_on(server := stack.enter_context(kind(tiny).running()))
        for priority, sampling in zip(Priority, (Sampling(), Sampling(0.7, 0.9, -5), Sampling(2)), strict=True):
            read(engine, WITH_TEXT, priority=priority, sampler=Sampler(sampling), namespace="a/b")
        return server, [(path, body) for path, body in server.requests if body]

    return made


def test_vllm(theirs, requests_to):
    completion = theirs("vllm.entrypoints.openai.completion.protocol")
    kinds = {
        "/v1/completions": (completion.CompletionRequest, completion.CompletionResponse),
        "/detokenize": (
            (tokens := theirs("vllm.entrypoints.serve.tokenize.protocol")).DetokenizeRequest,
            tokens.DetokenizeResponse,
        ),
    }
    server, requests = requests_to(Vllm)
    assert {"stream", "logprob_token_ids", "tokens"} <= {field for _, body in requests for field in body}
    for path, body in requests:
        request, reply = kinds[path]
        assert not request.model_validate(body).model_extra
        for each in server.events(body) if body.get("stream") else [server.reply(path, body)]:
            kind = completion.CompletionStreamResponse if body.get("stream") else reply
            found = kind.model_validate(each | {"id": ""} if "choices" in each else each)
            assert not any(part.model_extra for part in (found, *getattr(found, "choices", ())))
    with pytest.raises(Exception, match="`logprobs` must be set"):
        completion.CompletionRequest(prompt=[1], logprob_token_ids=[1])


def test_sglang(theirs, requests_to, monkeypatch):
    # It makes a decoder of all its internal messages, and some of those have blank parts.
    monkeypatch.setattr("msgspec.msgpack.Decoder", lambda *_, **__: None)
    contract_error = theirs("sglang.srt.entrypoints.api_contract").generate_contract_error
    generate = theirs("sglang.srt.managers.io_struct").GenerateReqInput
    sampling = theirs("sglang.srt.sampling.sampling_params").SamplingParams
    detokenize = theirs("sglang.srt.entrypoints.openai.protocol").DetokenizeRequest
    _, requests = requests_to(Sglang)
    assert {"stream", "token_ids_logprob", "priority", "tokens"} <= {field for _, body in requests for field in body}
    for path, body in requests:
        if path == "/detokenize":
            assert detokenize.model_validate(body).model_dump() == body
            continue
        assert contract_error(body) is None
        assert body.keys() <= {each.name for each in dataclasses.fields(generate)}
        (request := TypeAdapter(generate).validate_python(body)).normalize_batch_and_arguments()
        if not request.is_single:
            assert [request[n].token_ids_logprob for n in range(request.batch_size)] == body["token_ids_logprob"]
        settings = sampling(**body["sampling_params"])
        settings.verify(1000)
    assert contract_error({"input_ids": [1], "priority": "high"})
