import asyncio

import pytest
from redis.asyncio import Redis
from redis.exceptions import ConnectionError as LostConnection
from redis.exceptions import ResponseError

from headstart.infra.store.redis.batcher import MAX_COMMANDS, Batcher
from headstart.local.processes import free_port


async def test_each_command_has_its_own_reply_or_error(redis_url):
    async with Redis.from_url(redis_url) as client:
        batcher = Batcher(client)
        counting = [batcher.send(("INCR", "batched"))[0] for _ in range(MAX_COMMANDS - 2)]
        dropped, wrong, after = batcher.send(("DEL", "batched"), ("HGET", "batched", "field"), ("INCR", "batched"))
        dropped.cancel()
        assert await asyncio.gather(*counting, after) == list(range(1, MAX_COMMANDS))
        with pytest.raises(ResponseError, match="WRONGTYPE"):
            await wrong
        assert await batcher.send(("DEL", "batched"))[0] == 1


async def test_a_lost_connection_fails_every_command():
    async with Redis.from_url(f"redis://127.0.0.1:{free_port()}") as client:
        replies = await asyncio.gather(*Batcher(client).send(("PING",), ("PING",)), return_exceptions=True)
    assert [type(reply) for reply in replies] == [LostConnection] * 2
