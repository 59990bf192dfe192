"""Routes for the labels of a registered question."""

import asyncio
import csv
import io
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.lessons.stored import questions
from headstart.query_gateway.routes.parameters import PathName
from headstart.schemas.base import parsed
from headstart.schemas.csv_cells import cell
from headstart.schemas.errors import InvalidInput, NotFound
from headstart.schemas.lessons import Example
from headstart.schemas.questions import DeletedLabel, Label, LabelFilter, LabelPage, LabelRequest, Story

# Without a `session`, a story that has left the pool is looked for in so many.
SESSIONS_SEARCHED = 200
_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


def label_routes(store: Store) -> APIRouter:
    routes = APIRouter(prefix="/v1/questions/{name}/labels", tags=["questions"], route_class=CheckedRoute)

    @routes.get("", response_model=LabelPage, responses=_CSV)
    async def list_labels(name: PathName, wanted: Annotated[LabelFilter, Query()], request: Request) -> Response:
        """As CSV, it is a file that `teach` reads."""
        question = await questions.about_headlines(store, name)
        rows = await store.table(questions.LABELS.format(questions.id_of(question)))
        if wanted.format == "csv" or (not wanted.format and request.headers.get("accept") == "text/csv"):
            return Response(await asyncio.to_thread(_as_csv, rows), media_type="text/csv")
        return Response(await asyncio.to_thread(_page, rows, wanted), media_type="application/json")

    @routes.put("/{id}")
    async def put_label(name: PathName, id: PathName, given: LabelRequest) -> Label:
        """Takes the id of an item, of a label, or of any story that a session holds. The last label counts."""
        question = await questions.about_headlines(store, name)
        if given.label is not None and given.label not in (question.choices or ()):
            raise InvalidInput(f"label: must be one of {', '.join(question.choices or ())}")
        story = await _story(store, key := questions.id_of(question), id, given.session)
        labelled = await questions.label_story(store, key, story, given.label)
        return Label(id=story.key, label=given.label, labelled=labelled, **story.model_dump())

    @routes.delete("/{id}")
    async def delete_label(name: PathName, id: PathName) -> DeletedLabel:
        """If the story was drawn for a check, it is asked again."""
        key = questions.id_of(await questions.about_headlines(store, name))
        labelled = await store.row(questions.LABELS.format(key), id) is not None
        await questions.remove_label(store, key, found := id if labelled else (await _story(store, key, id, None)).key)
        return DeletedLabel(id=found)

    return routes


async def _story(store: Store, question: str, id: str, session: str | None) -> Story:
    if story := parsed(Story, await store.row(questions.POOL.format(question), id)):
        return story
    if (example := parsed(Example, await store.row(questions.LABELS.format(question), id))) and example.headlines:
        return questions.story_of(example)
    found = {}
    if not session:
        rows = (row for row in (await store.table(questions.POOL.format(question))).values() if id in row)
        found = {story.key: story for row in rows if (story := parsed(Story, row)) and story.story == id}
    for name in () if found else [session] if session else (await store.sessions())[:SESSIONS_SEARCHED]:
        snapshot = await store.snapshot(name, whole=True)
        state = await asyncio.to_thread(getattr, snapshot, "checkpoint_or_blank")
        held = (questions.pooled(name, each) for each in state.stories if id in each.ids)
        found |= {story.key: story for story in held}
    if len(found) > 1:
        symbols = ", ".join(sorted(story.symbol for story in found.values())[:5])
        raise InvalidInput(f"session: several have this story ({symbols}), so say for which one the label is")
    if not found:
        raise NotFound(f"there is no item or story {id!r}: if a session holds it, name that in `session`")
    return found.popitem()[1]


def _labels(rows: Mapping[str, str], keys: Sequence[str]) -> list[Label]:
    examples = ((key, parsed(Example, rows[key])) for key in keys)
    return [
        Label(id=key, label=each.label, labelled=each.created, **questions.story_of(each).model_dump())
        for key, each in examples
        if each and each.headlines
    ]


def _page(rows: Mapping[str, str], wanted: LabelFilter) -> str:
    keys = sorted(key for key in rows if key >= (wanted.next or ""))
    following = keys[wanted.limit] if len(keys) > wanted.limit else None
    return LabelPage(labels=_labels(rows, keys[: wanted.limit]), next=following).model_dump_json()


def _as_csv(rows: Mapping[str, str]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["text", "symbol", "label", "time", "id"])
    for each in sorted(_labels(rows, list(rows)), key=lambda label: (label.time, label.id)):
        writer.writerow(map(cell, [each.text, each.symbol, each.label, each.time.isoformat(), each.id]))
    return text.getvalue()
