from headstart.client import AsyncClient
from tests.support.api import FIRES, eventually, path
from tests.support.core import NEWS
from tests.support.data import START

SENT = [
    {"time": START + 120, "text": "Acme names a new chief"},
    {"time": START, "text": "Acme cuts its outlook", "id": "1"},
    {"time": START + 1, "text": "Acme cuts its outlook", "id": "1"},
    {"time": START + 300, "text": "Acme cuts its outlook by a tenth", "id": "1"},
    {"time": START + 240, "text": "UPDATE 1-Acme names a new chief"},
    {"time": START + 120, "text": "Rates are held"},
]
STORIES = ["Acme cuts its outlook by a tenth", "UPDATE 1-Acme names a new chief", "Rates are held"]


async def test_stories_are_listed_in_pages_with_their_judgements(api):
    await api.ok("PUT", path("SPY"), FIRES)
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    outcome = await api.push("SPY", SENT)
    assert [outcome[each] for each in ("accepted", "duplicates", "corrected")] == [3, 1, 2]
    async with AsyncClient(api.url) as client:

        async def judged():
            return all(story.answers for story in (await client.stories("SPY")).stories)

        await eventually(judged)
        first = await client.stories("SPY", limit=2)
        second = await client.stories("SPY", next=first.next)
        stories = first.stories + second.stories
        assert ([story.text for story in stories], second.next) == (STORIES, None)
        assert [story.time.timestamp() - START for story in stories] == [0, 120, 120]
        assert stories[-1].answers["news"].answer == (await api.ask(**NEWS))["answer"]
        assert (await client.stories("SPY", since=stories[1].time, until=stories[1].time)).stories == stories[1:]
        await client.put_standing("SPY", "news", **NEWS | {"question": "Is it good or bad?"})
        assert not (await client.stories("SPY")).stories[0].answers
    assert (await api.error("GET", path("SPY", "stories") + "?next=x"))[0] == 422
    assert (await api.error("GET", path("QQQ", "stories")))[0] == 404
