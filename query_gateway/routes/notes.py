"""Routes for notes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from headstart.cluster.checked_route import PACER, CheckedRoute
from headstart.infra.store.base import Store
from headstart.notes.stored import Notes
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.schemas.base import Name
from headstart.schemas.notes import MAX_PAGE, DeletedNote, Note, NoteBatch, NoteContent, NoteIds, NotePage


def note_routes(store: Store) -> APIRouter:
    routes = APIRouter(prefix="/v1/notes", tags=["notes"], route_class=CheckedRoute)
    notes = Notes(store)

    @routes.get("")
    async def list_notes(
        request: Request,
        symbol: Annotated[Name | None, Query(description="Only the notes that name it.")] = None,
        next: Name | None = None,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = MAX_PAGE,
    ) -> NotePage:
        """A page of notes, in an order that is fixed but means nothing."""
        return await notes.page(symbol, next, limit, request.scope[PACER])

    @routes.post("")
    async def add_notes(batch: NoteBatch) -> NoteIds:
        """Makes or replaces several notes. After an error some may be stored, and it is safe to send all again."""
        await notes.put(named := [note.named() for note in batch.notes])
        return NoteIds(ids=[note.id for note in named])

    @routes.put("/{id}")
    async def put_note(id: PathName, content: NoteContent) -> Note:
        await notes.put([note := Note(id=id, **dict(content))])
        return note

    @routes.get("/{id}")
    async def get_note(id: PathName) -> Note:
        return await notes.get(id)

    @routes.delete("/{id}")
    async def delete_note(id: PathName, key: IdempotencyKey = None) -> DeletedNote:
        await notes.delete(id, key)
        return DeletedNote(id=id)

    return routes
