"""Chats, on the same engine as the streams. Between two turns it pre-positions: the paper's section 3.5."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from headstart.chat.rules.sampling import FirstLogits
from headstart.chat.service.completion import Completion
from headstart.chat.service.conversations import Conversation, Conversations
from headstart.chat.service.parse import Parse
from headstart.chat.service.plan import Planner
from headstart.engine.jobs import Job, Priority, Skipped
from headstart.infra.process import metrics
from headstart.notes.service.recall import Recalled, Recaller
from headstart.schemas.chat import ChatCall, ChatRequest
from headstart.schemas.chat_results import ChatResult, SessionVersion
from headstart.schemas.errors import HeadstartError, InvalidInput
from headstart.schemas.lessons import Lesson
from headstart.schemas.mutations import OnDelta
from headstart.sessions.prompt.branches import Branch, Tokens
from headstart.worker.services import Services, on_this_loop
from headstart.worker.session import View

# Long enough for a reply to go out first.
AFTER_REPLY_SECONDS = 0.001
# A request with more JSON than this is rendered and tokenized on a thread, as is any that has a grammar.
LARGE_REQUEST = 2**16

T = TypeVar("T")


class Chats:
    def __init__(self, services: Services, notes: Recaller, draft_judge: Callable[[], Lesson | None]) -> None:
        self._services = services
        self._notes = notes
        self._parse = Parse(services, draft_judge)
        self._planner = Planner(services.engine.model)
        self.conversations = Conversations(services.engine, services.settings.conversation_seconds)
        self._replied: list[tuple[Conversation, ChatRequest, Callable[[], Tokens]]] = []
        self._thread = ThreadPoolExecutor(1, "chats")

    async def reply(self, call: ChatCall, view: View | None, on_delta: OnDelta | None) -> ChatResult:
        """Answers a chat, and then prepares for its next turn. `view` is the session that it is about, if any."""
        request = call.request
        if request.headstart.draft == "parse" and not self._services.engine.model.draft:
            raise InvalidInput("headstart.draft: 'parse' needs a worker that was started with --draft-model")
        with self._services.place_in_queue():
            large = len(request.model_dump_json()) > LARGE_REQUEST
            extras = request.headstart
            recalled = await self._recall(request, view)
            prepare = partial(self._planner.plan, request, view.trunk if view else None, recalled)
            plan = await self._on_thread(prepare) if large or request.constrained else prepare()
            prompt = plan.prompt
            # So that a client's speed cannot change which conversation its request continues.
            self._follow_replies()
            with_notes = bool(recalled and recalled.ids)
            lasting = not view and extras.reuse != "none"
            conversation = self.conversations.find(call.conversation_id, prompt) if lasting else Conversation(None, ())
            ready = conversation.ready[1] if conversation.ready and conversation.ready[0] == prompt else None
            conversation.invalidate()
            completion = Completion(request, plan, self._services, self._parse)
            if request.limit == 0:
                completion.cached = await self._warm_up(conversation, prompt) if lasting and not with_notes else 0
            else:
                # The next turn comes without these notes, so nothing is kept from where they start.
                conversation.history = prompt[: plan.notes_at] if with_notes else prompt
                with self.conversations.turn(conversation):
                    try:
                        await completion.write(conversation.pin, None if with_notes else ready, on_delta)
                    finally:
                        if lasting and with_notes:
                            self._keep_only_history(conversation)
        window = (
            SessionVersion(session=view.state.id, version=view.state.version, as_of=view.state.as_of) if view else None
        )
        result = completion.result(window)
        result.notes = recalled.ids if recalled else None
        metrics.CHAT_TOKENS.labels("cached").inc(completion.cached or 0)
        metrics.CHAT_TOKENS.labels("prompt").inc(len(prompt))
        if lasting and request.limit != 0:
            envelope: Callable[[], Tokens] = partial(self._planner.prompter.envelope, request, result.message)
            with suppress(HeadstartError):
                if large:
                    envelope = partial(tuple, await self._on_thread(envelope))
                self._replied.append((conversation, request, envelope))
                asyncio.get_running_loop().call_later(AFTER_REPLY_SECONDS, self._follow_replies)
        return result

    async def _recall(self, request: ChatRequest, view: View | None) -> Recalled | None:
        if not request.recall or (last := request.last_user_turn) is None:
            return None
        question = request.messages[last].content or ""
        state = view.state if view else None
        return await self._notes.recall(question, request.recall, request.headstart.recall_as, state)

    def _keep_only_history(self, conversation: Conversation) -> None:
        with suppress(HeadstartError):
            pin = replace(conversation.pin, with_text=False)
            self._services.submit(Job(conversation.history, [], Priority.QUERY, pin))

    async def _on_thread(self, work: Callable[[], T]) -> T:
        """Runs work on the tenant's one thread, which bounds its memory, also if its clients hang up."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _follow_replies(self) -> None:
        while self._replied:
            self._pre_position(*self._replied.pop(0))

    def _pre_position(self, conversation: Conversation, request: ChatRequest, render: Callable[[], Tokens]) -> None:
        """While the tool runs, computes the tokens that close this turn and open the next."""
        if conversation.turns_under_way or conversation.ahead or conversation not in self.conversations:
            return
        with suppress(HeadstartError):
            envelope = render()
            stops = self._services.engine.model.stop_tokens
            turn_ends = (length for length in range(len(envelope), 0, -1) if envelope[length - 1] in stops)
            conversation.history = envelope[: next(turn_ends, len(envelope))]
            if request.headstart.reuse == "ahead":
                conversation.ahead = self._services.submit(Job(envelope, [], Priority.IDLE, conversation.pin_ahead()))

    async def _warm_up(self, conversation: Conversation, prompt: Tokens) -> int | None:
        """Computes a whole prompt as background work, and keeps its ready distribution."""
        *trunk, last = prompt
        pin, first = conversation.pin_ahead(with_text=True), FirstLogits()
        job = Job(tuple(trunk), [Branch((last,), max_tokens=1)], Priority.REFRESH, pin, sampler=first)
        conversation.ahead, done = self._services.submit(job), asyncio.Event()
        job.readings[0].add_done_callback(on_this_loop(lambda _: done.set()))
        await done.wait()
        # The real request, or any other, may have come meanwhile.
        if conversation.ahead is job and not job.readings[0].cancelled():
            with suppress(Skipped):
                job.readings[0].result()
                conversation.ready = None if first.logits is None else (prompt, first.logits)
        return job.cached
