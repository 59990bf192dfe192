"""One other server: the checks that it runs the right model, and its scores, which are whole or an error."""

import asyncio
import math
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx2
import numpy as np
from numpy.typing import NDArray

from headstart.engine.jobs import Job, Priority
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.engine.parity import SAMPLE_TEXT
from headstart.engine.remote.dialects import Ask, Busy, Dialect, Refused, Scores, Served, dialect_of
from headstart.schemas.errors import Unavailable
from headstart.sessions.prompt.branches import Tokens

REPLY_SECONDS, LOOK_SECONDS = 300, 10
# Servers close an idle connection after 5 s, and a request that was sent just then would fail.
KEEP_ALIVE_SECONDS = 3
# Each kind keeps a few tokens of its context for itself.
RESERVED_TOKENS = 8
# Below this, each kind rounds a probability to 0 in a way of its own.
LEAST_LOGPROB = -100.0
PROBES = 16
# On average, the same weights stay within this of their first scores, and within twice their noise beyond that.
SAME_SCORES = 0.1
_PLAIN_TOKEN = re.compile(r"[Ġ▁]?[A-Za-z0-9]+")


class Unfit(Unavailable):
    """The server answers, but it is not one that we can use."""


class Away(Unavailable):
    """The server is down, loading or stuck. It may be another one when it next answers."""


@dataclass(frozen=True)
class Told:
    """What --model says that the server has."""

    name: str
    tokenizer: ChatTokenizer
    config: Any

    @cached_property
    def sample(self) -> Tokens:
        return self.tokenizer.opening("", SAMPLE_TEXT) + self.tokenizer.header("")

    @cached_property
    def spelled(self) -> Tokens:
        """The tokens that every server writes alike: those of the template, and all of plain letters and digits."""
        vocabulary = self.tokenizer.pretrained.get_vocab()
        return (*self.sample, *sorted(token for text, token in vocabulary.items() if _PLAIN_TOKEN.fullmatch(text)))


@dataclass(frozen=True)
class Baseline:
    """What the first server was found to be. Every other must be the same, and stay so."""

    served: Served
    context: int
    lanes: int
    probes: Sequence[Ask]
    scores: NDArray[np.float64]
    """For each probe, the log-probabilities of its two likeliest tokens."""
    noise: float
    """The most that the gap between those was seen to move with the shape of the server's batch."""


class Server:
    dialect: Dialect

    def __init__(self, url: str, key: str | None, told: Told) -> None:
        self.url = url
        self._told = told
        self.http = httpx2.AsyncClient(
            base_url=url,
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx2.Timeout(REPLY_SECONDS, connect=LOOK_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
            trust_env=False,
        )

    @contextmanager
    def speaking(self) -> Iterator[None]:
        """Turns whatever goes wrong with a request, or with reading its reply, into an error that names the server."""
        try:
            yield
        except (httpx2.TimeoutException, TimeoutError) as error:
            raise Away(f"the engine at {self.url} is too slow to answer") from error
        except httpx2.HTTPError as error:
            raise Away(f"the engine at {self.url} cannot be reached") from error
        except Busy as error:
            raise Away(f"the engine at {self.url} is not ready: {error}") from error
        except Refused as error:
            raise Unavailable(f"the engine at {self.url} gave no answer: {error}") from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Unavailable(f"the engine at {self.url} sent a reply that cannot be read: {error!r:.100}") from error

    async def measure(self) -> Baseline:
        """Scores the starts of one prompt in three shapes: a few new tokens each, one each, and all at once."""
        served, context = await self._meet(None)
        sample = self._told.sample
        starts = [Ask(sample[:length]) for length in range(len(sample), 0, -2)[:PROBES][::-1]]
        job = _own_job()
        first = [(await self.score([each], job))[0].logprobs for each in starts]
        best_two = [tuple(sorted(each, key=each.__getitem__, reverse=True)[:2]) for each in first]
        probes = [Ask(each.prompt, wanted) for each, wanted in zip(starts, best_two, strict=True)]
        scores = np.array([[each[token] for token in wanted] for each, wanted in zip(first, best_two, strict=True)])
        cached = [await self._probe(each, job) for each in probes[::-1]][::-1]
        at_once = await asyncio.gather(*(self._probe(each, _own_job()) for each in probes))
        noise = np.ptp(np.diff([scores, cached, at_once]), axis=0).max()
        return Baseline(served, context, self.dialect.scoring, probes, scores, float(noise))

    async def check(self, baseline: Baseline) -> None:
        """Checks all that there is to check, as is due whenever the server may have been restarted."""
        if (context := (await self._meet(baseline))[1]) < baseline.context:
            raise Unfit(f"the engine at {self.url} has {context} tokens of context, where {baseline.context} are due")
        await self.check_scores(baseline)

    async def check_name(self, baseline: Baseline | None) -> tuple[Dialect, Served]:
        """It takes the server no pass, so a busy one answers at once."""
        with self.speaking():
            async with asyncio.timeout(LOOK_SECONDS):
                dialect = await dialect_of(self.http, self._told.tokenizer)
                served = await dialect.describe()
        if baseline and served != baseline.served:
            raise self._other_model(f"it has {_named(served)}, where {_named(baseline.served)} is due")
        return dialect, served

    async def check_scores(self, baseline: Baseline) -> None:
        job = _own_job()
        scores = [await self._probe(each, job) for each in baseline.probes[::4]]
        if (moved := np.abs(baseline.scores[::4] - scores).mean()) > SAME_SCORES + 2 * baseline.noise:
            raise self._other_model(f"its scores of a fixed prompt are off by {moved:.2f}")

    async def score(self, asks: Sequence[Ask], job: Job) -> list[Scores]:
        """Gives each prompt's likeliest tokens, and all of its wanted ones."""

        def lacking() -> list[tuple[Ask, Scores]]:
            pairs = zip(asks, found, strict=True)
            left = [(Ask(ask.prompt, tuple({*ask.wanted} - each.logprobs.keys())), each) for ask, each in pairs]
            return [pair for pair in left if pair[0].wanted]

        with self.speaking():
            found = await self.dialect.likeliest(asks, job)
            if any(len(each.logprobs) < 2 for each in found):
                raise Refused("it left out the likeliest tokens")
            if left := lacking():
                for (_, each), more in zip(left, await self.dialect.chosen([ask for ask, _ in left], job), strict=True):
                    each.logprobs.update(more.logprobs | each.logprobs)
            if lacking() or any(score is None for each in found for score in each.logprobs.values()):
                raise Refused("it left out the score of a choice")
            for logprobs, _ in found:
                if not sum(math.exp(min(score, 1)) for score in logprobs.values()) < 1.1:
                    raise Refused("its scores are not log-probabilities")
                logprobs.update({token: LEAST_LOGPROB for token, score in logprobs.items() if score < LEAST_LOGPROB})
        return found

    async def _meet(self, baseline: Baseline | None) -> tuple[Served, int]:
        told, (dialect, served) = self._told, await self.check_name(baseline)
        with self.speaking():
            if difference := dialect.mismatch(told.name, told.config):
                raise Unfit(f"the engine at {self.url} does not have the model {told.name!r}: {difference}")
            context = await dialect.prepare() - RESERVED_TOKENS
            theirs, ours = await dialect.text_of(told.spelled), told.tokenizer.decode(told.spelled)
        if "".join(theirs.split()) != "".join(ours.split()):
            raise Unfit(f"the engine at {self.url} does not have the tokenizer of {told.name!r}")
        self.dialect = dialect
        return served, context

    async def _probe(self, ask: Ask, job: Job) -> list[float]:
        (scores,) = await self.score([ask], job)
        return [scores.logprobs[token] for token in ask.wanted]

    def _other_model(self, evidence: str) -> Unfit:
        return Unfit(f"the engine at {self.url} runs another model: {evidence}. Restart it, or else this worker")


def _own_job() -> Job:
    """In a namespace of its own, it finds nothing in the cache that other weights have left."""
    return Job((), (), Priority.QUERY, namespace=uuid.uuid4().hex)


def _named(served: Served) -> str:
    return f"{served.name!r} {list(served.details) or ''} on {served.kind}".replace("  ", " ")
