"""OpenVINO GenAI as a peer, in this process. It reads GGUF files in F16 and Q8_0."""

import importlib
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headstart.bench.peers.engines import PeerReply
from headstart.local.stopwatch import milliseconds_since
from headstart.schemas.errors import Unavailable

SETTINGS = "KV_CACHE_PRECISION=u8", "KV_CACHE_PRECISION=f16", "KV_CACHE_PRECISION=bf16"
CACHE_GB = 1


class OpenVinoPeer:
    """Its continuous batching keeps earlier prompts' blocks, and takes several prompts in one pass."""

    def __init__(self, weights: Path, settings: str) -> None:
        self._genai = importlib.import_module("openvino_genai")
        self._tensor = importlib.import_module("openvino").Tensor
        scheduling = self._genai.SchedulerConfig()
        scheduling.enable_prefix_caching = True
        scheduling.cache_size = CACHE_GB
        properties: dict[str, Any] = dict(each.split("=") for each in settings.split())
        properties["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
        try:
            self._pipeline = self._genai.ContinuousBatchingPipeline(str(weights), scheduling, "CPU", properties)
        except RuntimeError as error:
            raise Unavailable(f"OpenVINO GenAI cannot run {weights.name}: {' '.join(str(error).split())}") from None
        self._tokenizer = self._pipeline.get_tokenizer()

    def complete(self, prompt: list[int], max_tokens: int) -> PeerReply:
        started = time.perf_counter()
        (tokens,) = self._generate([prompt], max_tokens)
        milliseconds = milliseconds_since(started)
        return PeerReply(self._tokenizer.decode(tokens), len(tokens), milliseconds)

    def complete_together(self, prompts: Sequence[list[int]]) -> None:
        self._generate(prompts, 1)

    def _generate(self, prompts: Sequence[list[int]], max_tokens: int) -> list[list[int]]:
        config = self._genai.GenerationConfig(max_new_tokens=max_tokens)
        tensors = [self._tensor(np.array([prompt], np.int64)) for prompt in prompts]
        return [each.m_generation_ids[0] for each in self._pipeline.generate(tensors, [config] * len(prompts))]

    def close(self) -> None:
        del self._pipeline


def started(weights: Path, settings: str) -> AbstractContextManager[OpenVinoPeer]:
    return closing(OpenVinoPeer(weights, settings))
