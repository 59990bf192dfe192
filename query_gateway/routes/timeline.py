"""Routes for what a session holds beyond the model's window: its bars, and its stories with their judgements."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.query_gateway import news
from headstart.query_gateway.routes.parameters import PathName
from headstart.schemas.sessions import NewsFilter, NewsPage, SessionWindow, StoryFilter, StoryPage
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.moments import END, START
from headstart.sessions.state.mutations import existing
from headstart.sessions.state.stories import index_at

MOST_BARS = MOST_HEADLINES = 500


def timeline_routes(store: Store) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["sessions"], route_class=CheckedRoute)

    async def timeline(session_id: str) -> Checkpoint:
        snapshot = await store.snapshot(session_id, whole=True)
        return existing(await asyncio.to_thread(lambda: snapshot.checkpoint))

    @routes.get("/sessions/{id}/bars")
    async def get_bars(id: PathName) -> SessionWindow:
        """The newest 500 bars and 500 headlines that the session holds, whether or not the model sees them."""
        state = await timeline(id)
        headlines = tuple(story.headline for story in state.stories[-MOST_HEADLINES:])
        return SessionWindow(version=state.version, bars=state.bars[-MOST_BARS:], headlines=headlines)

    @routes.get("/sessions/{id}/stories", response_model=StoryPage)
    async def get_stories(id: PathName, wanted: Annotated[StoryFilter, Query()]) -> Response:
        """The stories that the session holds, oldest first."""
        page = await asyncio.to_thread(_page, await timeline(id), wanted)
        return Response(page, media_type="application/json")

    @routes.get("/stories")
    async def get_news(wanted: Annotated[NewsFilter, Query()]) -> NewsPage:
        """The stories of all sessions, newest first, with their judgements and labels."""
        return await news.page(store, wanted)

    return routes


def _page(state: Checkpoint, wanted: StoryFilter) -> str:
    since = (wanted.since.timestamp(), -1) if wanted.since else START
    if wanted.next:
        seconds, _, number = wanted.next.partition("_")
        since = max(since, (float(seconds), int(number)))
    until = (wanted.until.timestamp(), state.next_story) if wanted.until else END
    stories = state.stories[index_at(state.stories, since) : index_at(state.stories, until)]
    following = next((f"{each.seconds:.6f}_{each.number}" for each in stories[wanted.limit :]), None)
    return StoryPage(stories=list(news.judged(state, stories[: wanted.limit])), next=following).model_dump_json()
