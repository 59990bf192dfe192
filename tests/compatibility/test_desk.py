"""A desk carries on after an upgrade: its expressions, open bars, alerts, firings, lesson and feedback."""

from datetime import datetime
from statistics import fmean

import pytest

from tests.compatibility import RELEASES
from tests.compatibility.comparison import as_recorded
from tests.compatibility.desk import CLOSES, COOLDOWN_DAYS, DIP_DAY, LONG_CLOSES, NEWS, give_feedback, headline
from tests.compatibility.observation import history
from tests.compatibility.scenario import bars, day, trade
from tests.support.api import eventually, path

pytestmark = pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name != "712ff09"], ids=lambda folder: folder.name
)


async def standing_answer(api, session, name):
    return (await api.ok("GET", path(session, "standing", name)))["answer"]


async def test_a_long_average_goes_on_from_the_older_bars(reopened):
    api, _ = reopened
    await api.push("LONG", bars([111], first=len(LONG_CLOSES)))
    answer = await standing_answer(api, "LONG", "mean")
    assert (answer["basis"], answer["value"]) == ("computed", pytest.approx(fmean([*LONG_CLOSES[-199:], 111])))


async def test_open_bars_take_more_trades_and_close_with_all_of_them(reopened):
    api, _ = reopened
    # Each of days 2 and 3 has trades in its seconds 1 and 5. One is sent again, and the others fall around them.
    sent = [trade(2, 5, 27), trade(2, 0, 24), trade(2, 3, 30), trade(3, 3, 19), trade(3, 9, 26), trade(5, 1, 25)]
    outcome = await api.push("ETH/USD", sent)
    assert (outcome["accepted"], outcome["duplicates"], outcome["late"]) == (5, 1, 0)
    closed = (await api.ok("GET", path("ETH/USD", "bars")))["bars"]
    assert [[bar[figure] for figure in ("open", "high", "low", "close", "volume")] for bar in closed] == [
        [21, 25, 21, 25, 10],
        [22, 26, 22, 26, 10],
        [24, 30, 23, 27, 20],
        [24, 28, 19, 26, 20],
    ]


async def test_pending_firings_are_delivered_once_under_their_ids(recording, receiver):
    logged = {name: recording.seen[name]["firings"][::-1] for name in ("default", "tenant")}
    pending = [
        ("/tenant" if name == "tenant" else f"/{firing['name']}", firing)
        for name, firings in logged.items()
        for firing in firings
        if firing["waiting"]
    ]
    assert [route for route, _ in pending] == ["/bad-news", "/high", "/tenant"]
    receiver.status_of = lambda _: 204
    recording.restore()
    async with recording.served() as callers:
        for api, firings in zip(callers, logged.values(), strict=True):

            async def delivered(api=api):
                found = (await api.ok("GET", "/v1/firings"))["firings"][::-1]
                return all(each["delivered"] for each in found) and [each["id"] for each in found]

            assert await eventually(delivered) == [firing["id"] for firing in firings]
    received = sorted(receiver.received, key=lambda each: each.path)
    assert [(each.path, each.headers["webhook-id"]) for each in received] == [(to, each["id"]) for to, each in pending]
    for request, (route, firing) in zip(received, pending, strict=True):
        body = {field: value for field, value in firing.items() if field not in ("published", "waiting", "delivered")}
        assert as_recorded(request.verify(recording.setup["secrets"][route]), body) == body


async def test_alerts_remember_that_they_are_true_and_when_they_last_fired(reopened, recording):
    api, _ = reopened
    first, cooled = len(CLOSES), DIP_DAY + COOLDOWN_DAYS + 1
    for record in [
        # `high` stays true, `bad-news` now fires for each new story, and `dip` turns true within its cooldown.
        *bars([54], first),
        headline(first, "-"),
        *bars([39, 45], first + 1),
        # Each is false, and then true again.
        headline(first + 2, "+"),
        *bars([55], first + 3),
        *bars([38], cooled),
        headline(cooled + 1, "-"),
    ]:
        await api.push("ACME", [record])
    earlier = {firing["id"] for firing in recording.seen["default"]["firings"]}

    async def fired():
        firings = [each for each in await history(api, "ACME", kind="alert") if each["id"] not in earlier]
        found = [(each["name"], datetime.fromisoformat(each["time"]).timestamp()) for each in firings]
        return any(time > day(cooled) for _, time in found) and found

    assert await eventually(fired) == [
        ("bad-news", day(first) + 60),
        ("high", day(first + 3)),
        ("dip", day(cooled)),
        ("bad-news", day(cooled + 1) + 60),
    ]


async def test_the_lesson_judges_new_headlines_and_old_feedback_counts_once(reopened, recording):
    (api, _), (lesson,) = reopened, recording.seen["default"]["lessons"]
    for number, sign, judged in ((6, "+", "good"), (7, "-", "bad")):
        await api.push("ACME", [headline(number, sign)])
        answer = await standing_answer(api, "ACME", "news")
        assert (answer["answer"], answer["basis"], answer["risk_bound"]) == (judged, "unverified", None)
        assert "Not checked on this feed yet" in answer["reason"]

    async def counts():
        (now,) = (await api.ok("GET", "/v1/lessons"))["lessons"]
        return now["id"], now["feedback"], now["audit"]["audits"], now["audit"]["errors"]

    await give_feedback(api, headline(2, "-"), "bad")
    assert await counts() == (lesson["id"], 2, 2, 1)
    await give_feedback(api, headline(6, "+"), "good")
    assert await counts() == (lesson["id"], 3, 2, 1), "a mark that the user chose teaches, and is not audited"


async def test_the_lesson_is_certified_again_once_it_is_checked_on_the_feed(reopened, recording):
    (api, _), (lesson,) = reopened, recording.seen["default"]["lessons"]
    await api.ok("PUT", "/v1/questions/news", NEWS)
    feed = [headline(number, "+-"[number % 2]) for number in range(2000, 2140)]
    rows = [
        {"text": each["text"], "symbol": "ACME", "label": "good" if "+" in each["text"] else "bad"} for each in feed
    ]
    status = await api.ok("POST", "/v1/questions/news/certify", {"rows": rows[:120]})
    assert status["lesson"] == lesson["id"]
    await api.push("ACME", [each | {"time": day(9) + 60 * number} for number, each in enumerate(feed[80:])])

    async def judged():
        answer = await standing_answer(api, "ACME", "news")
        return answer and answer["headline"]["text"] == feed[-1]["text"] and answer

    answer = await eventually(judged)
    assert (answer["answer"], answer["basis"], answer["risk_bound"]) == ("bad", "certified", 0.1)
