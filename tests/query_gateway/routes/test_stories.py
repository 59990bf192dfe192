from urllib.parse import urlencode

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


async def test_the_stories_of_all_sessions_are_paged_newest_first_and_filtered(either_api):
    api = either_api

    async def page(**wanted):
        return await api.ok("GET", f"/v1/stories?{urlencode(wanted)}")

    async def found(**wanted):
        pages = [await page(limit=2, **wanted)]
        while pages[-1]["next"]:
            pages.append(await page(limit=2, next=pages[-1]["next"], **wanted))
        return [story for each in pages for story in each["stories"]]

    async def judged():
        return all(story["answers"] or story["session"] == "BARE" for story in (await page())["stories"])

    for session, minutes in {"SPY": (0, 2, 2, 9), "SPY@1h": (2, 3), "QQQ": (1, 2), "BARE": (2,)}.items():
        await api.ok("PUT", path(session), FIRES)
        if session != "BARE":
            await api.ok("PUT", path(session, "standing", "news"), NEWS)
        sent = [{"time": START + 60 * each, "text": f"Report {place} of {each}"} for place, each in enumerate(minutes)]
        await api.push(session, sent, wait=False)
    await eventually(judged)
    every = await found()
    assert every == (await page())["stories"]
    assert [each["text"][-1] for each in every] == list("932222210")
    assert len({(each["session"], each["id"]) for each in every}) == 9
    assert not any(each["waiting"] for each in every)

    answer = every[0]["answers"]["news"]["answer"]
    with_answer = [each for each in every if each["answers"] and each["answers"]["news"]["answer"] == answer]
    assert await found(name="news", answer=answer, basis="unverified") == with_answer
    assert await found(name="news") == [each for each in every if each["session"] != "BARE"]
    assert [await found(**each) for each in ({"basis": "certified"}, {"name": "other"}, {"session": "NONE"})] == [
        []
    ] * 3
    assert [each["text"] for each in await found(session="SPY", text="OF 2")] == ["Report 2 of 2", "Report 1 of 2"]
    assert await found(**dict.fromkeys(("from", "to"), every[2]["time"])) == every[2:7]
    for wrong in ("next=x", "limit=1001", "basis=sure", f"text={'a' * 201}"):
        assert (await api.error("GET", f"/v1/stories?{wrong}"))[0] == 422

    headline = {name: every[0][name] for name in ("time", "text")}
    await api.ok("POST", path("SPY", "feedback"), {"name": "news", "version": 1, "label": "bad", "headline": headline})
    assert [each["labels"] for each in await found()] == [{"news": "bad"}, *[{}] * 8]
    await api.ok("PUT", "/v1/questions/news", NEWS)
    await api.ok("DELETE", f"/v1/questions/news/labels/{every[0]['label_id']}")
    assert not any(each["labels"] for each in await found())
