import asyncio
from types import SimpleNamespace

import pytest

from headstart.cli import demo
from headstart.client import Client
from tests.support.data import random_walk


async def test_a_question_that_the_user_adds_outlasts_the_demos_laps(api, monkeypatch):
    bars, seen = random_walk(34), []

    def next_day(_seconds):
        if not seen:
            client.put_standing("WALK", "mine", expression="close")
        seen.append(client.session("WALK"))
        if len(seen) == 4:
            raise EOFError

    monkeypatch.setattr(demo, "time", SimpleNamespace(sleep=next_day))
    client = Client(api.url)
    with pytest.raises(EOFError):
        await asyncio.to_thread(demo._keep_flowing, client, bars)
    assert [each.as_of for each in seen] == [bars[32].time, bars[33].time] * 2
    assert seen[-1].standing == ["change", "mine"]
