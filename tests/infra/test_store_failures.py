import sqlite3
from contextlib import closing

import pytest

from headstart.bench.local_server import free_port
from headstart.infra.store.base import Snapshot
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis import RedisStore
from headstart.schemas.errors import InvalidInput, Unavailable, UnreadableState


async def test_one_server_at_a_time_uses_a_data_folder(tmp_path):
    store = EmbeddedStore(tmp_path)
    with pytest.raises(Unavailable, match="another server"):
        EmbeddedStore(tmp_path)
    await store.close()


def test_a_damaged_or_newer_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(UnreadableState, match="newer release"):
        EmbeddedStore(tmp_path)
    path.write_bytes(b"something else" * 20)
    with pytest.raises(UnreadableState, match="not a database"):
        EmbeddedStore(tmp_path)
    assert path.read_bytes() == b"something else" * 20


def test_a_newer_checkpoint_is_refused():
    with pytest.raises(UnreadableState, match="format"):
        _ = Snapshot("SPY", 1, '{"format":2,"id":"SPY"}', {}).checkpoint


async def test_a_redis_that_is_not_there_is_reported_without_its_password():
    with pytest.raises(Unavailable, match="Redis is unavailable") as failure:
        await RedisStore.open(f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "hunter2" not in str(failure.value)
    with pytest.raises(InvalidInput, match="redis://"):
        await RedisStore.open("127.0.0.1:6379")
