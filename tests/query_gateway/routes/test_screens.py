"""Screens that sort, limit and show. Their conditions are tested with the expressions."""

import asyncio

import pytest
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.client import AsyncClient, HeadstartError
from tests.support.api import FIRES
from tests.support.data import record

pytestmark = pytest.mark.shared_server

MOVE = "roc(close, 1)"
CLOSES = {
    "A": [100] * 7 + [101],
    "B": [100] * 7 + [105],
    "NEW": [100],
    "SPLIT": [400] * 7 + [100],
    "C": [100] * 7 + [103],
}


@pytest.fixture
async def client(api):
    async with AsyncClient(api.url) as client:
        for session, closes in CLOSES.items():
            await client.put_session(session, FIRES)
            await client.push(session, [record(minute, close) for minute, close in enumerate(closes)])
        yield client


async def test_matches_are_ranked_and_carry_their_values_warnings_and_short_histories(client):
    top = await client.screen(sort=MOVE, show=["close", "close > 104"], limit=2)
    assert [(each.session, each.values) for each in top.matches] == [
        ("B", {MOVE: pytest.approx(5), "close": 105, "close > 104": True}),
        ("C", {MOVE: pytest.approx(3), "close": 103, "close > 104": False}),
    ]
    assert (top.matched, top.screened, top.matches[0].span, top.matches[0].warnings) == (5, 5, None, ())
    first, *_, last = (await client.screen("close < 104", sort=f"-{MOVE}", show="ema(close, 3)")).matches
    assert (first.session, "4-for-1 split" in first.warnings[0], first.span.bars) == ("SPLIT", True, 8)
    assert (last.session, last.values[f"-{MOVE}"], "needs 2 bar" in last.reason) == ("NEW", None, True)
    frame = await client.screen_frame("close > 100", sort=MOVE)
    assert (list(frame.session), list(frame[MOVE])) == (["B", "C", "A"], pytest.approx([5, 3, 1]))


async def test_the_models_answer_is_shown_with_its_basis(client):
    added = await client.put_standing("A", "mood", "Calm?", choices=["calm", "wild"])
    await client.wait_until_ready("A", added.version)
    (match,) = (await client.screen("close == 101", show='answer("mood")')).matches
    assert (match.values, match.basis) == (
        {'answer("mood")': (await client.standing("A"))[0].answer.answer},
        "unverified",
    )


async def test_mistakes_are_named(client):
    for wrong, message in [
        ({"sort": "clse"}, "sort: .*clse"),
        ({"show": ["close", 'value("none")']}, "no standing query is called 'none'"),
        ({"show": [str(number) for number in range(17)]}, "show: .*16"),
        ({"limit": 0}, "limit"),
        ({"subscription": "none"}, "no subscription 'none'"),
    ]:
        with pytest.raises(HeadstartError, match=message):
            await client.screen(**wrong)


async def test_the_terminal_warns_of_a_split_until_it_is_applied(client):
    async def run(*arguments):
        return (await asyncio.to_thread(CliRunner().invoke, main, [*arguments, "--url", client.url])).output

    said = await run("screen", f"{MOVE} < -2", "--show", MOVE)
    assert (said.split("\n")[1].split()[:2], "4-for-1 split" in said) == (["SPLIT", "-75"], True)
    at = str(record(7)["time"])
    assert "new shares" in await run("split", "SPLIT", "4:0", "--at", at)
    assert "Adjusted 7 of SPLIT's bars" in await run("split", "SPLIT", "4:1", "--at", at)
    assert "had this split already" in await run("split", "SPLIT", "4-for-1", "--at", at)
    assert "0 of 5 session(s) match" in await run("screen", f"{MOVE} < -2")
