"""PARSE: the draft model writes a whole reply, and the large one judges its prefixes in one pass."""

from dataclasses import dataclass, replace
from itertools import compress

from headstart.chat.rules import judging
from headstart.chat.rules.prompt_lookup import PromptLookup
from headstart.chat.rules.sampling import Sampler, Sampling
from headstart.chat.service.plan import Plan
from headstart.engine.jobs import Job, Pin, Priority
from headstart.schemas.chat_results import DraftReport
from headstart.schemas.lessons import Lesson
from headstart.sessions.prompt.branches import Branch, Tokens
from headstart.worker.services import Services


@dataclass(frozen=True)
class Kept:
    tokens: Tokens
    """The longest prefix that passed. It ends in a stop token if that is the whole reply."""
    report: DraftReport
    cached: int | None = None


class Parse:
    def __init__(self, services: Services, lesson: Lesson, threshold: float | None) -> None:
        self._services, self._lesson, self._threshold = services, lesson, threshold
        self._model = services.engine.model
        assert self._model.draft
        self._small = self._model.draft
        self._question = judging.branch(self._model.tokenizer, lesson)
        # A newer lesson may replace it while the draft is written.
        self._adapter = self._model.runner.adapters[lesson.id]

    async def run(self, plan: Plan, limit: int, sampling: Sampling, pin: Pin, namespace: str) -> Kept:
        """With a prompt that leaves no room for a draft and its judging, the large model writes all."""
        prompt = plan.prompt
        context = min(self._small.max_context, self._model.max_context - judging.MAX_CUTS * self._question.cells)
        most = min(limit, judging.LONGEST_DRAFT, context - len(prompt))
        draft = await self._draft(prompt, most, sampling, namespace) if most > 0 else ()
        kept, cached = len(draft), None
        if draft:
            cuts = judging.cuts(draft, self._model.tokenizer.decode)
            job = Job(prompt + draft, [self._question] * len(cuts), Priority.QUERY, replace(pin, with_text=False))
            job.namespace, job.injection, job.after = namespace, plan.injection, [len(prompt) + cut for cut in cuts]
            verdicts = [judging.passes(each, self._lesson, self._threshold) for each in await self._services.read(job)]
            kept, cached = max(compress(cuts, verdicts), default=0), min(job.cached or 0, len(prompt))
        ending = (min(self._model.stop_tokens),) if 0 < kept == len(draft) < most else ()
        return Kept(
            draft[:kept] + ending, DraftReport(drafted_tokens=len(draft), kept_tokens=kept, judge="taught"), cached
        )

    async def _draft(self, prompt: Tokens, most: int, sampling: Sampling, namespace: str) -> Tokens:
        sampler = Sampler(sampling, lookup=PromptLookup(prompt))
        job = Job(prompt[:-1], [Branch(prompt[-1:], max_tokens=most)], Priority.QUERY, None, namespace, sampler)
        (reading,) = await self._services.read(job, to_draft_model=True)
        # A sample can be one of the tokens with which a model pads its vocabulary.
        return reading.generated if max(reading.generated, default=0) < len(self._model.tokenizer.pretrained) else ()
