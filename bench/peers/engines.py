"""Other engines, given the very token ids that headstart's model sees."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import httpx2
import orjson

from headstart.local.stopwatch import Stopwatch, milliseconds_since
from headstart.schemas.errors import Unavailable
from headstart.sessions.prompt.branches import shared_length


@dataclass(frozen=True)
class PeerReply:
    text: str
    tokens: int
    milliseconds: float


class Peer(Protocol):
    def complete(self, prompt: list[int], max_tokens: int) -> PeerReply:
        """Generates greedily, reusing what it can of earlier prompts."""

    def complete_together(self, prompts: Sequence[list[int]]) -> None:
        """One token for each, batched if it can."""


def served_model(url: str) -> str:
    try:
        return str(httpx2.get(f"{url.rstrip('/')}/v1/models", trust_env=False).json()["data"][0]["id"])
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise Unavailable(f"the peer at {url} lists no model under /v1/models: {error!r}") from None


class ServerPeer:
    """Any server with OpenAI's `/v1/completions`: llama.cpp, vLLM or SGLang."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._stopwatch = Stopwatch(self._url)
        self._model = served_model(self._url)

    def complete(self, prompt: list[int], max_tokens: int) -> PeerReply:
        return self._complete(self._stopwatch, prompt, max_tokens)

    def complete_together(self, prompts: Sequence[list[int]]) -> None:
        def one(prompt: list[int]) -> PeerReply:
            with closing(Stopwatch(self._url)) as own:
                return self._complete(own, prompt, 1)

        with ThreadPoolExecutor(len(prompts)) as threads:
            list(threads.map(one, prompts))

    def close(self) -> None:
        self._stopwatch.close()

    def _complete(self, stopwatch: Stopwatch, prompt: list[int], max_tokens: int) -> PeerReply:
        request = {"model": self._model, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        status, content, milliseconds = stopwatch.post("/v1/completions", orjson.dumps(request))
        if status != httpx2.codes.OK:
            raise Unavailable(f"the peer at {self._url} replied {status}: {content.decode(errors='replace')[:300]}")
        reply = orjson.loads(content)
        return PeerReply(reply["choices"][0]["text"], reply["usage"]["completion_tokens"], milliseconds)


class TransformersPeer:
    """Plain transformers in this process. Its cache is kept, and cut back to what the next prompt shares."""

    def __init__(self, model: str | None) -> None:
        import transformers

        from headstart.engine.model.loader import best_device, best_dtype, name_or_default

        device, name = best_device(), name_or_default(model)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self._network: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=best_dtype(device), device_map=device
        ).requires_grad_(False)
        self._cache = transformers.DynamicCache()
        self._cached: list[int] = []

    def complete(self, prompt: list[int], max_tokens: int) -> PeerReply:
        import torch

        started, generated = time.perf_counter(), list[int]()
        kept = shared_length(tuple(prompt[:-1]), tuple(self._cached))
        if kept < len(self._cached):
            self._cache.crop(kept - len(self._cached))
        new = prompt[kept:]
        while len(generated) < max_tokens and self._tokenizer.eos_token_id not in generated:
            with torch.inference_mode():
                ids = torch.tensor([new], device=self._network.device)
                logits = self._network(ids, cache=self._cache, use_cache=True, logits_to_keep=1).logits
            generated += (new := [int(logits[0, -1].argmax())])
        self._cached, milliseconds = prompt + generated[:-1], milliseconds_since(started)
        return PeerReply(self._tokenizer.decode(generated), len(generated), milliseconds)

    def complete_together(self, prompts: Sequence[list[int]]) -> None:
        for prompt in prompts:
            self.complete(prompt, 1)
