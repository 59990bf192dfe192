"""What each kind of server is sent, and how its replies are read."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import httpx2
import orjson

from headstart.chat.rules.reply import PART_OF_A_CHARACTER
from headstart.engine.jobs import Job, Priority
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.base import digest
from headstart.sessions.prompt.branches import Tokens

Json = dict[str, Any]
# The most that vLLM gives by default.
TOP = 20


class Refused(Exception):
    """The server replied, but not with what it was asked for."""


class Busy(Refused):
    """The server is loading its model, or the proxy before it cannot reach it."""


class Ask(NamedTuple):
    """A prompt, and the next tokens whose log-probabilities are needed."""

    prompt: Tokens
    wanted: Tokens = ()


class Scores(NamedTuple):
    logprobs: dict[int, float]
    cached: int = 0
    """How much of the prompt the server says that it had computed already."""


class Written(NamedTuple):
    tokens: Sequence[int]
    stopped: bool
    """Whether the model has ended its answer."""


class Served(NamedTuple):
    """What a server says of its model. Calibrations and lessons are kept under a digest of it."""

    kind: str
    name: str
    details: tuple[object, ...]


class Dialect(ABC):
    together = 64
    """How many prompts one request may have."""
    scoring = 16
    """How many jobs are scored at once."""
    writing = 64
    """How many texts are written at once."""
    keeps_forks = True
    """Whether two prompts with one start stay cached. If not, a window built ahead would evict the current one."""
    block = 1
    """It caches whole blocks of so many tokens, so a trunk that lacks fewer counts as cached."""

    def __init__(self, http: httpx2.AsyncClient, tokenizer: ChatTokenizer, cards: list[Json]) -> None:
        self._http = http
        self._tokenizer = tokenizer
        self._cards = [card for card in cards if not card.get("parent")]
        self._name: str = self._cards[0]["id"]

    async def describe(self) -> Served:
        card = self._cards[0]
        return Served(card["owned_by"], card["root"], ())

    def mismatch(self, model: str, config: Any) -> str | None:
        """Says how the server's model differs from the one that we were told, if it does."""
        names = [card[field] for card in self._cards for field in ("id", "root")]
        if PurePath(model).name.casefold() in (PurePath(each).name.casefold() for each in names):
            return None
        return f"it serves {self._name!r}. If that is the same model, give it this name with --served-model-name"

    @abstractmethod
    async def prepare(self) -> int:
        """Reads the server's settings, and gives the length of its context."""

    @abstractmethod
    async def text_of(self, tokens: Tokens) -> str: ...

    @abstractmethod
    async def likeliest(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        """Scores the likeliest tokens, and as many of the wanted ones as come with them."""

    async def chosen(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        """Scores the wanted tokens."""
        return await self.likeliest(asks, job)

    @abstractmethod
    def write(self, prompt: Tokens, most: int, job: Job) -> AsyncGenerator[Written]:
        """Gives at least `most` tokens, unless the model stops. Closing it stops the server."""

    async def _post(self, path: str, body: Json) -> Any:
        return read(await self._http.post(path, content=orjson.dumps(body)))

    async def _events(self, path: str, body: Json) -> AsyncGenerator[Json]:
        async with self._http.stream("POST", path, content=orjson.dumps(body | {"stream": True})) as response:
            if not response.is_success:
                await response.aread()
                read(response)
            async for event in httpx2.EventSource(response):
                if event.data and event.data != "[DONE]":
                    if "error" in (found := orjson.loads(event.data)):
                        raise Refused(f"it stopped writing: {event.data:.200}")
                    yield found


class LlamaCpp(Dialect):
    """Its slots share no prefix, so a job's prompts go one after the other, and find the trunk in one slot."""

    together = scoring = 1
    keeps_forks = False
    # A longer list takes it about a millisecond for each hundred. One token more takes it a pass.
    TOP = 100

    async def describe(self) -> Served:
        meta = self._cards[0]["meta"]
        return Served("llama.cpp", PurePath(self._name).name, (meta["n_params"], meta["size"]))

    def mismatch(self, model: str, config: Any) -> str | None:
        """A GGUF file may have any name."""
        theirs, ours = self._cards[0]["meta"]["n_embd"], config.hidden_size
        return None if theirs == ours else f"it serves {self._name!r}, whose width is {theirs} and not {ours}"

    async def prepare(self) -> int:
        settings = read(await self._http.get("/props"))
        self.writing = settings["total_slots"]
        return int(settings["default_generation_settings"]["n_ctx"])

    async def text_of(self, tokens: Tokens) -> str:
        return str((await self._post("/detokenize", {"tokens": tokens}))["content"])

    async def likeliest(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        return [await self._score(job, prompt, self.TOP, wanted) for prompt, wanted in asks]

    async def chosen(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        """It has no way to name tokens. But it scores one that it is made to choose, as it was before the bias."""
        ((prompt, wanted),) = asks
        if not all(map(self._is_whole, wanted)):
            return [await self._score(job, prompt, self._cards[0]["meta"]["n_vocab"], ())]
        return [Scores({token: (await self._score(job, prompt, 1, (token,))).logprobs[token] for token in wanted})]

    async def write(self, prompt: Tokens, most: int, job: Job) -> AsyncGenerator[Written]:
        sampling, count = job.sampler.sampling, 0
        body = self._about(job) | {
            "prompt": prompt,
            # It fails a text that ends inside a character, so we hang up before it ends.
            "n_predict": most + 4,
            "samplers": ["temperature", "top_p"],
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": -1 if sampling.seed is None else sampling.seed % 2**31,
        }
        async with aclosing(self._events("/completion", body)) as events:
            async for event in events:
                # Of a character in several tokens, it gives the text and only the last token.
                whole = event["tokens_predicted"] == count + len(event["tokens"])
                count = event["tokens_predicted"]
                tokens = event["tokens"] if whole else self._tokenizer.encode(event["content"])
                yield Written(tokens, event.get("stop_type") == "eos")

    async def _score(self, job: Job, prompt: Tokens, top: int, wanted: Tokens) -> Scores:
        # Left to choose, it might take part of a character, and would then give no scores.
        forced = next(filter(self._is_whole, (*reversed(wanted), *self._tokenizer.encode("a"))))
        body = {"prompt": prompt, "n_predict": 1, "n_probs": top, "temperature": 0, "logit_bias": [[forced, 1000]]}
        fields = ["completion_probabilities", "model", "timings"]
        body |= self._about(job) | {"samplers": ["temperature"], "response_fields": fields}
        reply = await self._post("/completion", body)
        if reply["model"] != self._name:
            raise Refused(f"it answered with {reply['model']!r}, and not {self._name!r}")
        (step,) = reply["completion_probabilities"]
        logprobs = {each["id"]: each["logprob"] for each in (step, *step["top_logprobs"])}
        return Scores(logprobs, reply["timings"].get("cache_n", 0))

    def _about(self, job: Job) -> Json:
        """It has one cache for all, and a hit would show a tenant that another has sent the same prompt."""
        return {"cache_prompt": job.tenant in ("", DEFAULT_TENANT)}

    def _is_whole(self, token: int) -> bool:
        return PART_OF_A_CHARACTER not in self._tokenizer.decode([token])


class Vllm(Dialect):
    """It gives either the likeliest tokens or named ones, so a choice that is unlikely takes a second request."""

    MOST_NAMED = 256
    block = 64
    _prioritizes = True

    async def prepare(self) -> int:
        # Some versions refuse a priority unless they schedule by it.
        try:
            await self.likeliest([Ask(self._tokenizer.encode("a"))], Job((), (), Priority.IDLE))
        except Refused:
            self._prioritizes = False
        return int(self._cards[0]["max_model_len"])

    async def text_of(self, tokens: Tokens) -> str:
        return str((await self._post("/detokenize", {"model": self._name, "tokens": tokens}))["prompt"])

    async def likeliest(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        return await self._score(asks, job, {"logprobs": TOP})

    async def chosen(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        wanted = sorted(set(chain(*(each.wanted for each in asks))))
        found = [Scores({}) for _ in asks]
        for start in range(0, len(wanted), self.MOST_NAMED):
            named = {"logprobs": 0, "logprob_token_ids": wanted[start : start + self.MOST_NAMED]}
            for scores, more in zip(found, await self._score(asks, job, named), strict=True):
                scores.logprobs.update(more.logprobs)
        return found

    async def write(self, prompt: Tokens, most: int, job: Job) -> AsyncGenerator[Written]:
        sampling = job.sampler.sampling
        body = self._about(job) | {
            "prompt": prompt,
            "max_tokens": most,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": None if sampling.seed is None else sampling.seed % 2**31,
            # A model's own generation config would otherwise set these.
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "return_token_ids": True,
        }
        async with aclosing(self._events("/v1/completions", body)) as events:
            async for event in events:
                for choice in event["choices"]:
                    yield Written(choice.get("token_ids") or (), choice.get("finish_reason") == "stop")

    async def _score(self, asks: Sequence[Ask], job: Job, which: Json) -> list[Scores]:
        body = {"prompt": [each.prompt for each in asks], "max_tokens": 1, "temperature": 0}
        body |= self._about(job) | which | {"return_tokens_as_token_ids": True}
        reply = await self._post("/v1/completions", body)
        steps = {choice["index"]: choice["logprobs"]["top_logprobs"][0] for choice in reply["choices"]}
        cached = (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return [
            Scores({int(token.removeprefix("token_id:")): score for token, score in steps[index].items()}, cached)
            for index in range(len(asks))
        ]

    def _about(self, job: Job) -> Json:
        """A lower priority goes first."""
        priority = job.priority.value if self._prioritizes else 0
        return {"model": self._name, "priority": priority, "cache_salt": digest(job.namespace)}


class Sglang(Dialect):
    _urgency = 0
    """1 if a lower priority goes first, -1 if a higher one does, and 0 if it takes none."""

    async def describe(self) -> Served:
        info = read(await self._http.get("/model_info"))
        self._cards[0]["root"], self._version = info["model_path"], info["weight_version"]
        return Served("sglang", info["model_path"], (self._version,))

    async def prepare(self) -> int:
        settings = read(await self._http.get("/server_info"))
        if settings.get("enable_priority_scheduling"):
            self._urgency = 1 if settings.get("schedule_low_priority_values_first") else -1
        return int(self._cards[0]["max_model_len"])

    async def text_of(self, tokens: Tokens) -> str:
        body = {"model": self._name, "tokens": tokens, "skip_special_tokens": False}
        return str((await self._post("/detokenize", body))["text"])

    async def likeliest(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        body = self._about(job) | {
            "input_ids": [each.prompt for each in asks],
            "sampling_params": {"max_new_tokens": 1, "temperature": 0},
            "return_logprob": True,
            "top_logprobs_num": TOP,
            "token_ids_logprob": [each.wanted or (0,) for each in asks],
        }
        found = []
        for info in map(self._info, await self._post("/generate", body)):
            scored = chain(info["output_top_logprobs"][0], info["output_token_ids_logprobs"][0])
            found.append(Scores({token: score for score, token, _ in scored}, info["cached_tokens"]))
        return found

    async def write(self, prompt: Tokens, most: int, job: Job) -> AsyncGenerator[Written]:
        sampling, count = job.sampler.sampling, 0
        settings = {"max_new_tokens": most, "temperature": sampling.temperature, "top_p": sampling.top_p}
        settings |= {} if sampling.seed is None else {"sampling_seed": sampling.seed % 2**31}
        body = self._about(job) | {"input_ids": prompt, "sampling_params": settings}
        async with aclosing(self._events("/generate", body)) as events:
            async for event in events:
                # By its settings, an event has all the tokens so far or only the new ones.
                info, tokens = self._info(event), event["output_ids"]
                new, count = info["completion_tokens"] - count, info["completion_tokens"]
                stopped = (info["finish_reason"] or {}).get("type") == "stop"
                yield Written(tokens[len(tokens) - new :], stopped)

    def _about(self, job: Job) -> Json:
        # It can preempt a running request only for one whose priority is more than 10 better.
        priority = {"priority": 100 * self._urgency * job.priority.value} if self._urgency else {}
        return {"cache_salt": digest(job.namespace), **priority}

    def _info(self, reply: Json) -> Json:
        if (info := dict(reply["meta_info"]))["weight_version"] != self._version:
            raise Refused(f"it answered with version {info['weight_version']!r} of its weights")
        return info


DIALECTS: dict[str, type[Dialect]] = {"llamacpp": LlamaCpp, "vllm": Vllm, "sglang": Sglang}


async def dialect_of(http: httpx2.AsyncClient, tokenizer: ChatTokenizer) -> Dialect:
    cards = read(await http.get("/v1/models"))["data"]
    if not (dialect := DIALECTS.get(cards[0].get("owned_by"))):
        raise Refused("it is none of llama.cpp, vLLM and SGLang")
    return dialect(http, tokenizer, cards)


def read(response: httpx2.Response) -> Any:
    if response.status_code in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN):
        raise Refused("it wants a key, or another one: set HEADSTART_ENGINE_KEY")
    if not response.is_success:
        kind = Busy if response.status_code > httpx2.codes.NOT_IMPLEMENTED else Refused
        raise kind(f"it replied {response.status_code}: {' '.join(response.text[:200].split())}")
    return orjson.loads(response.content)
