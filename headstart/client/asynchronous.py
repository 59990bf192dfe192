"""The client, with its calls for what a tenant keeps beside its sessions: alerts, notes and subscriptions."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from headstart.client.asking import AskingCalls
from headstart.client.records import RecordCalls
from headstart.client.teaching import TeachingCalls
from headstart.client.transport import paged, path_of
from headstart.schemas.alerts import AlertInfo, AlertList, AlertRequest, AlertTest, DeletedAlert
from headstart.schemas.base import validated
from headstart.schemas.notes import NOTES_A_REQUEST, DeletedNote, NewNote, Note, NoteContent, NoteIds, NotePage
from headstart.schemas.subscriptions import (
    ChangedSubscription,
    RecordCounts,
    Subscription,
    SubscriptionInfo,
    SubscriptionList,
    WarningList,
)

log = logging.getLogger(__name__)


class AsyncClient(RecordCalls, AskingCalls, TeachingCalls):
    """Any call can raise `HeadstartError`, whose `code` and `status` are the API's."""

    async def alerts(self) -> list[AlertInfo]:
        found = await self._call(AlertList, "GET", path_of("alerts"))
        for cause in (found.damaged or {}).values():
            log.warning("%s: add it again, or remove it", cause)
        return found.alerts

    async def alert(self, name: str) -> AlertInfo:
        """The alert, and in `deliveries` how each of its channels is doing."""
        return await self._call(AlertInfo, "GET", path_of("alerts", name))

    async def put_alert(
        self,
        name: str,
        when: str,
        *,
        sessions: Sequence[str] | None = None,
        subscription: str | None = None,
        cooldown_s: float = 0,
        webhook: str | None = None,
        secret: str | None = None,
        topic: str | None = None,
        notify: str | Sequence[str] = (),
        deliver_past: bool = False,
        paused: bool = False,
        if_match: str | None = None,
        if_none_match: Literal["*"] | None = None,
    ) -> AlertInfo:
        """Makes or replaces an alert. A `secret` that is made for its webhook is in this reply, and in no other.

        Raises `PreconditionFailed` if its `etag` is no longer `if_match`, or if it exists despite `if_none_match`.
        """
        watch = {"when": when, "sessions": sessions, "subscription": subscription, "cooldown_s": cooldown_s}
        delivery = {"webhook": webhook, "secret": secret, "topic": topic, "deliver_past": deliver_past}
        request = validated(
            AlertRequest,
            watch | delivery | {"paused": paused, "notify": [notify] if isinstance(notify, str) else notify},
        )
        conditions = {"If-Match": if_match, "If-None-Match": if_none_match}
        return await self._call(AlertInfo, "PUT", path_of("alerts", name), request, conditions)

    async def test_alert(self, name: str) -> AlertTest:
        """Sends a sample to each of the alert's addresses. The reply's `outcomes` say which took it."""
        return await self._call(AlertTest, "POST", path_of("alerts", name, "test"))

    async def delete_alert(self, name: str, *, if_match: str | None = None) -> DeletedAlert:
        """Raises `PreconditionFailed` if the alert's `etag` is no longer `if_match`."""
        return await self._call(DeletedAlert, "DELETE", path_of("alerts", name), headers={"If-Match": if_match})

    async def notes(self, symbol: str | None = None) -> list[Note]:
        """All notes, or those that name a symbol, by time and id. One that is damaged is left out, with a warning."""
        notes = list[Note]()
        async for page in paged(
            lambda next: self._call(NotePage, "GET", path_of("notes", symbol=symbol or None, next=next))
        ):
            notes += page.notes
            for cause in (page.damaged or {}).values():
                log.warning("%s: add it again, or remove it", cause)
        return sorted(notes, key=lambda note: (note.time is None, note.time, note.id))

    async def note(self, note_id: str) -> Note:
        return await self._call(Note, "GET", path_of("notes", note_id))

    async def put_note(
        self, note_id: str, text: str, *, symbols: Sequence[str] = (), time: datetime | str | None = None
    ) -> Note:
        content = validated(NoteContent, {"text": text, "symbols": symbols, "time": time})
        return await self._call(Note, "PUT", path_of("notes", note_id), content)

    async def add_notes(self, notes: Iterable[NoteContent | Mapping[str, Any]]) -> list[str]:
        """Gives their ids. All are checked first. They then go in batches, and an error leaves the earlier ones in."""
        unsent = iter([validated(NewNote, dict(note)) for note in notes])
        ids = list[str]()
        while batch := list(islice(unsent, NOTES_A_REQUEST)):
            ids += (await self._call(NoteIds, "POST", path_of("notes"), {"notes": batch})).ids
        return ids

    async def delete_note(self, note_id: str) -> DeletedNote:
        return await self._call(DeletedNote, "DELETE", path_of("notes", note_id))

    async def subscriptions(self) -> list[SubscriptionInfo]:
        """One that is damaged is left out, with a warning."""
        listed = await self._call(SubscriptionList, "GET", path_of("subscriptions"))
        for cause in (listed.damaged or {}).values():
            log.warning("%s", cause)
        return listed.subscriptions

    async def record_counts(self, name: str) -> RecordCounts:
        """What became of every record that a subscription has read."""
        return await self._call(RecordCounts, "GET", path_of("subscriptions", name, "counts"))

    async def subscription_warnings(self, name: str) -> list[str]:
        """What the workers have found wrong with a subscription's topics and partitions."""
        return (await self._call(WarningList, "GET", path_of("subscriptions", name, "warnings"))).warnings

    async def subscribe(self, name: str, subscription: Subscription | Mapping[str, Any]) -> ChangedSubscription:
        """Makes the subscription, or replaces all of it. The reply's `changes` says what is different now."""
        return await self._call(ChangedSubscription, "PUT", path_of("subscriptions", name), subscription)

    async def update_subscription(self, name: str, patch: Mapping[str, Any]) -> ChangedSubscription:
        """Changes only the fields that are given. None clears one."""
        return await self._call(ChangedSubscription, "PATCH", path_of("subscriptions", name), patch)

    async def unsubscribe(self, name: str) -> SubscriptionInfo:
        return await self._call(SubscriptionInfo, "DELETE", path_of("subscriptions", name))
