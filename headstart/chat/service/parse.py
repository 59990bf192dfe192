"""PARSE: the draft model writes a whole reply, and the large one judges its prefixes in one pass."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from scipy.special import expit

from headstart.chat.rules import judging
from headstart.chat.rules.prompt_lookup import PromptLookup
from headstart.chat.rules.sampling import Sampler
from headstart.chat.service.plan import ChatPlan
from headstart.engine.jobs import Job, Pin, Priority, Skipped
from headstart.lessons.rules import heads
from headstart.lessons.stored import audits
from headstart.lessons.teaching.news_model import NewsModel
from headstart.schemas.chat import ChatRequest
from headstart.schemas.chat_results import DraftReport
from headstart.schemas.errors import HeadstartError
from headstart.schemas.lessons import Lesson
from headstart.sessions.answers.likeness import is_familiar
from headstart.sessions.prompt.branches import Branch, Tokens
from headstart.worker.services import Services

log = logging.getLogger(__name__)

AUDITED_SHARE = 1 / 20
# So many in a row are audited at first, and after each that was wrong.
AUDITS_IN_A_ROW = 8


@dataclass(frozen=True)
class Kept:
    report: DraftReport
    tokens: Tokens = ()
    """The prefix that passed, if any did, and then the large model's own next token."""
    cached: int | None = None


class Parse:
    """One tenant's use of its judge."""

    def __init__(self, services: Services, judge: Callable[[], Lesson | None]) -> None:
        self._services = services
        self._judge = judge
        self._model = services.engine.model
        self._audit: asyncio.Task[None] | None = None
        self._audits_owed = AUDITS_IN_A_ROW

    async def run(self, request: ChatRequest, plan: ChatPlan, limit: int, pin: Pin, namespace: str) -> Kept:
        judge = self._judge()
        tokenizer = self._model.tokenizer
        small = self._model.draft
        if reason := self._why_uncovered(judge, request, plan):
            return Kept(DraftReport(reason=reason))
        assert judge
        assert judge.head
        assert small
        prompt = plan.prompt
        question = Branch(tokenizer.encode(judge.cue), state_after=judge.head.depth)
        context = min(small.max_context, self._model.max_context - (judging.MAX_CUTS + 1) * (question.cells + 1))
        most = min(limit, judging.LONGEST_DRAFT, context - len(prompt))
        if most < 1 or not (draft := await self._draft(prompt, most, namespace)):
            return Kept(DraftReport(reason="the prompt leaves no room for a draft, or the draft was empty"))
        cuts = judging.cuts(draft, tokenizer.decode)
        text = prompt + draft
        ends = [len(prompt) + cut for cut in (0, *cuts)]
        # The same pass gives the large model's next token at each cut, so it alone decides where the reply ends.
        branches = [*(Branch(text[end - 1 : end]) for end in ends), *[question] * len(cuts)]
        job = Job(text, branches, Priority.QUERY, replace(pin, with_text=False), namespace)
        job.after = [*(end - 1 for end in ends), *ends[1:]]
        readings = await self._services.read(job)
        best = judging.candidate(heads.readings(judge.head, [heads.kept(each.state) for each in readings[len(ends) :]]))
        place = best.place + 1 if best and self._passes(best.gap, judge, request) else 0
        if kept := text[len(prompt) : ends[place]]:
            self._perhaps_audit(judge, request, prompt, kept, namespace)
        report = DraftReport(drafted_tokens=len(draft), kept_tokens=len(kept), judge="taught")
        return Kept(report, (*kept, readings[place].top_logits[0][0])[:limit], min(job.cached or 0, len(prompt)))

    def _why_uncovered(self, judge: Lesson | None, request: ChatRequest, plan: ChatPlan) -> str | None:
        small = self._model.draft
        *earlier, last = request.messages
        if not (judge and judge.head and judge.certificate.threshold is not None):
            return "no judge is certified: run `headstart teach-judge`"
        if not (small and judge.drafter == small.fingerprint and NewsModel.of(self._model).fits(judge)):
            return "the judge was taught on other models: run `headstart teach-judge`"
        if judge.withdrawn:
            return f"the judge's certificate is withdrawn: {judge.withdrawn}"
        if request.temperature:
            return "the judge is certified only at a temperature of 0"
        alone = last.role == "user" and all(each.role in ("system", "developer") for each in earlier)
        extras = request.offered, request.recall, request.reasoning_effort, request.headstart.prefill
        if not alone or plan.about_session or any(extras):
            return "the judge is certified only for one message of the user's, with no session, tools or notes"
        if not (judge.likeness and is_familiar(judge.likeness, last.content or "")):
            return "the prompt is unlike those on which the judge was certified"
        return None

    def _passes(self, gap: float, judge: Lesson, request: ChatRequest) -> bool:
        """Says whether the judge's yes is certified, and meets any threshold of the request's."""
        needed = judge.certificate.threshold
        certified = needed is not None and gap > needed + NewsModel.of(self._model).noise(judge)
        return certified and bool(expit(gap) >= (request.headstart.draft_threshold or 0))

    async def _draft(self, prompt: Tokens, most: int, namespace: str) -> Tokens:
        # Its cells stay, for the lossless drafts that follow a refusal.
        pin = Pin(self, spare=True, with_text=True)
        job = Job(prompt[:-1], [Branch(prompt[-1:], max_tokens=most)], Priority.QUERY, pin, namespace)
        job.sampler = Sampler(lookup=PromptLookup(prompt))
        (reading,) = await self._services.read(job, to_draft_model=True)
        # It can be one of the tokens with which a model pads its vocabulary.
        return reading.generated if max(reading.generated, default=0) < len(self._model.tokenizer.pretrained) else ()

    def _perhaps_audit(self, judge: Lesson, request: ChatRequest, prompt: Tokens, kept: Tokens, namespace: str) -> None:
        if (not self._audit or self._audit.done()) and (self._audits_owed > 0 or random.random() < AUDITED_SHARE):
            most = min(judging.tokens_to_compare(len(kept)), self._model.max_context - len(prompt))
            # As idle work it would never run on a busy server.
            job = Job(prompt[:-1], [Branch(prompt[-1:], max_tokens=most)], Priority.REFRESH, None, namespace)
            job.sampler = Sampler(lookup=PromptLookup(prompt))
            self._audit = asyncio.create_task(self._compare(judge, job, kept, request.messages[-1].content or ""))

    async def _compare(self, judge: Lesson, job: Job, kept: Tokens, asked: str) -> None:
        """Has the large model answer by itself. An audit that cannot be made is not owed: the next one will do."""
        decode = self._model.tokenizer.decode
        store = self._services.store
        risk = judge.certificate.risk
        with suppress(Skipped, HeadstartError):
            (own,) = await self._services.read(job)
            wrong = not judging.is_right(decode(kept), decode(own.generated), asked)
            self._audits_owed = AUDITS_IN_A_ROW if wrong else self._audits_owed - 1
            evidence = await audits.add(judge, store, risk, disagreed=wrong, wrong=wrong)
            if evidence.exceeded:
                reason = (
                    f"the audit found the certified risk of {risk * 100:g}% exceeded: "
                    f"{evidence.errors} of {evidence.audits} kept drafts differed from the large model's own answer"
                )
                await audits.withdraw(judge, reason, store)
                log.error("no draft is kept until the judge is taught again: %s", reason)
