"""One reply of a chat, from its prompt to its last token."""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing

from headstart.chat.rules.prompt_lookup import PromptLookup
from headstart.chat.rules.reply import PART_OF_A_CHARACTER, Detokenizer
from headstart.chat.rules.sampling import Logits, Sample, Sampler, Sampling
from headstart.chat.rules.speculation import Acceptance
from headstart.chat.service.parse import Parse
from headstart.chat.service.plan import ChatPlan
from headstart.engine.jobs import Job, Pin, Priority
from headstart.schemas import chat, chat_results
from headstart.schemas.errors import InvalidInput
from headstart.schemas.mutations import OnDelta
from headstart.sessions.prompt.branches import Branch, Tokens
from headstart.worker.services import Services, on_this_loop

# A job takes its cells up front. So a reply is written in rounds, and holds few more cells than it has used.
ROUND_TOKENS = 128


class Completion:
    def __init__(self, request: chat.ChatRequest, plan: ChatPlan, services: Services, parse: Parse) -> None:
        self._request = request
        self._plan = plan
        self._parse = parse
        self._draft: chat_results.DraftReport | None = None
        self._prompt = plan.prompt
        self._services = services
        self._model = services.engine.model
        # The last token is only read, so it needs no place in the context.
        room = self._model.max_context - len(plan.prompt) + 1
        self._limit = room if request.limit is None else min(room, request.limit)
        self._matcher = plan.matcher
        self._reasoning = plan.reasoning
        self._reply = plan.reply
        self._reasoning_tokens = 0
        self._samples: asyncio.Queue[Sample | None] = asyncio.Queue()
        sampling = Sampling(
            request.temperature, request.top_p, request.seed, request.top_logprobs if request.logprobs else None
        )
        lookup = PromptLookup(plan.prompt) if request.headstart.prompt_lookup else None
        self._send = on_this_loop(self._samples.put_nowait)
        acceptance = None if request.headstart.draft == "none" else Acceptance()
        self._sampler = Sampler(sampling, self._send, lookup, plan.matcher, acceptance)
        self._namespace = uuid.uuid4().hex if request.headstart.reuse == "none" else ""
        self._written: Tokens = ()
        self._logprobs: list[chat_results.TokenLogprob] = []
        self.cached: int | None = None

    async def write(self, pin: Pin, ready: Logits | None, on_delta: OnDelta | None) -> None:
        detokenizer = Detokenizer(self._model.tokenizer.decode)
        logprobs_told = 0
        reasoning_told = 0
        async with aclosing(self._generate(pin, ready)) as samples:
            async for sample in samples:
                text = "" if sample.token in self._model.stop_tokens else self._take(sample, detokenizer)
                reasoning = self._reasoning.text[reasoning_told:]
                if on_delta and (text or reasoning or len(self._written) == 1):
                    on_delta(self._delta(text, reasoning, self._logprobs[logprobs_told:]))
                    logprobs_told, reasoning_told = len(self._logprobs), len(self._reasoning.text)
                if self._reply.stopped_at:
                    return
        self._reply.add(self._reasoning.add(detokenizer.rest()) + self._reasoning.finish())
        if self._matcher and (error := self._matcher.error):
            raise InvalidInput(f"{self._request.constrained}: the schema proved too complex to keep to: {error}")

    def result(self, window: chat_results.SessionVersion | None = None) -> chat_results.ChatResult:
        request = self._request
        sampler = self._sampler
        written = self._written
        functions = self._reply.finish() if written else []
        if isinstance(request.tool_choice, chat.NamedTool) or not request.parallel_tool_calls:
            del functions[1:]
        ended = self._reply.stopped_at or (written and written[-1] in self._model.stop_tokens)
        return chat_results.ChatResult(
            model=self._model.name,
            text=self._reply.text,
            tool_calls=[chat.ToolCall(id=f"call_{uuid.uuid4().hex[:24]}", function=each) for each in functions],
            logprobs=self._logprobs,
            finish_reason="tool_calls" if functions else "stop" if ended else "length",
            usage=chat_results.ChatUsage(
                prompt_tokens=len(self._prompt),
                completion_tokens=len(written),
                total_tokens=len(self._prompt) + len(written),
                prompt_tokens_details=chat_results.PromptDetails(cached_tokens=self.cached or 0),
                completion_tokens_details=chat_results.CompletionDetails(
                    accepted_prediction_tokens=sampler.accepted,
                    rejected_prediction_tokens=sampler.drafted - sampler.accepted,
                    reasoning_tokens=self._reasoning_tokens,
                ),
            ),
            window=window,
            reasoning=self._reasoning.text,
            stopped_at=self._reply.stopped_at,
            draft=self._draft,
        )

    def _take(self, sample: Sample, detokenizer: Detokenizer) -> str:
        """Gives the text of the reply that can be sent after this token."""
        was_reasoning = self._reasoning.is_open
        text = self._reply.add(self._reasoning.add(detokenizer.add(sample.token)))
        if was_reasoning or self._reasoning.is_open:
            self._reasoning_tokens += 1
        elif self._request.logprobs:
            self._logprobs.append(self._logprob(sample))
        return text

    def _delta(self, text: str, reasoning: str, logprobs: list[chat_results.TokenLogprob]) -> chat_results.Delta:
        return chat_results.Delta(
            model=self._model.name,
            text=text,
            reasoning=reasoning,
            logprobs=logprobs,
            prompt_tokens=len(self._prompt),
            cached_tokens=self.cached or 0,
        )

    async def _generate(self, pin: Pin, ready: Logits | None) -> AsyncGenerator[Sample]:
        if self._request.headstart.draft == "parse":
            kept = await self._parse.run(self._request, self._plan, self._limit, pin, self._namespace)
            self._draft = kept.report
            self.cached = kept.cached
            for token in kept.tokens:
                self._sampler.adopt(token)
            self._send(None)
            async for sample in self._received():
                yield sample
        elif ready is not None:
            self.cached = len(self._prompt)
            self._sampler.choose(ready)
            self._send(None)
            async for sample in self._received():
                yield sample
            # So that this token is on its way before a pass takes the cores.
            await asyncio.sleep(0.001 if len(self._written) < self._limit else 0)
        while len(self._written) < self._limit and self._model.stop_tokens.isdisjoint(self._written[-1:]):
            *trunk, last = self._prompt + self._written
            branch = Branch((last,), max_tokens=min(ROUND_TOKENS, self._limit - len(self._written)))
            job = Job(tuple(trunk), [branch], Priority.QUERY, pin, self._namespace, self._sampler)
            job.injection = self._plan.injection
            self._services.submit(job)
            job.readings[0].add_done_callback(lambda _: self._send(None))
            try:
                async for sample in self._received():
                    self.cached = job.cached if self.cached is None else self.cached
                    yield sample
                job.readings[0].result()
            finally:
                job.cancel()

    async def _received(self) -> AsyncGenerator[Sample]:
        while sample := await self._samples.get():
            self._written += (sample.token,)
            yield sample

    def _logprob(self, sample: Sample) -> chat_results.TokenLogprob:
        def likelihood(token: int, logprob: float) -> chat_results.Likelihood:
            text = self._model.tokenizer.decode([token])
            return chat_results.Likelihood(
                token=text, logprob=logprob, bytes=None if PART_OF_A_CHARACTER in text else list(text.encode())
            )

        top = [likelihood(*each) for each in sample.top]
        return chat_results.TokenLogprob(**dict(likelihood(sample.token, sample.logprob)), top_logprobs=top)
