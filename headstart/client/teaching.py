"""The calls for registered questions, and for the labels that teach them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from headstart.client.transport import Calls, paged, path_of
from headstart.schemas.base import validated
from headstart.schemas.queries import About
from headstart.schemas.questions import (
    DeletedLabel,
    DeletedQuestion,
    Label,
    LabelPage,
    QuestionInfo,
    QuestionList,
    Queue,
    Registration,
    Sample,
    Starter,
    Status,
)
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Committed


class TeachingCalls(Calls):
    async def feedback(
        self,
        session_id: str,
        name: str | None,
        version: int,
        label: str,
        *,
        headline: Headline | Mapping[str, Any] | None = None,
        random: bool = False,
    ) -> Committed:
        """Gives the right answer to a standing query, or with no name to the trend, at a version.

        `random` says that you picked the window at random, which lets it count in the audit.
        """
        body = {"name": name, "version": version, "label": label, "headline": headline, "random": random}
        return await self._call(Committed, "POST", path_of("sessions", session_id, "feedback"), body)

    async def questions(self) -> list[QuestionInfo]:
        return (await self._call(QuestionList, "GET", path_of("questions"))).questions

    async def question(self, name: str) -> QuestionInfo:
        """The registered question, and in `status` how often it is right and what is certified."""
        return await self._call(QuestionInfo, "GET", path_of("questions", name))

    async def put_question(
        self,
        name: str,
        question: str | None = None,
        *,
        expression: str | None = None,
        choices: Sequence[str] | None = None,
        max_tokens: int | None = None,
        about: About | None = None,
        sessions: Sequence[str] | None = None,
        subscription: str | None = None,
        risk: float | None = None,
        certify: Sequence[str] | None = None,
        starter: Starter | Literal["none"] | None = None,
        examples: Mapping[str, Sequence[str]] | None = None,
    ) -> QuestionInfo:
        """Registers a standing query for every session, also later ones. A `starter` needs no question."""
        query = {"question": question, "expression": expression, "choices": choices, "max_tokens": max_tokens}
        scope = {"about": about, "sessions": sessions, "subscription": subscription}
        teaching = {"risk": risk, "certify": certify, "starter": starter, "examples": examples}
        given = {field: value for field, value in {**query, **scope, **teaching}.items() if value is not None}
        return await self._call(QuestionInfo, "PUT", path_of("questions", name), validated(Registration, given))

    async def delete_question(self, name: str) -> DeletedQuestion:
        return await self._call(DeletedQuestion, "DELETE", path_of("questions", name))

    async def queue(self, name: str, limit: int = 10) -> Queue:
        """What to label next. An item comes again until it has a label."""
        return await self._call(Queue, "GET", path_of("questions", name, "queue", limit=limit))

    async def label(self, name: str, item_id: str, label: str | None, *, session: str | None = None) -> Label:
        """Labels an item or any stored story, or changes a label. None says that you cannot judge it."""
        body = {"label": label, "session": session}
        return await self._call(Label, "PUT", path_of("questions", name, "labels", item_id), body)

    async def labels(self, name: str) -> list[Label]:
        pages = paged(lambda next: self._call(LabelPage, "GET", path_of("questions", name, "labels", next=next)))
        return [label async for page in pages for label in page.labels]

    async def delete_label(self, name: str, item_id: str) -> DeletedLabel:
        return await self._call(DeletedLabel, "DELETE", path_of("questions", name, "labels", item_id))

    async def certify(self, name: str, rows: Iterable[Mapping[str, Any]]) -> Status:
        """Checks the lesson on a random sample of your feed. Each row has `text`, `label` and perhaps `symbol`."""
        sample = validated(Sample, {"rows": list(rows)})
        return await self._call(Status, "POST", path_of("questions", name, "certify"), sample)
