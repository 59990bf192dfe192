"""Starts a server, lets it migrate only some of the default tenant's sessions, and kills it."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from tests.support.api import serving


async def main(data_dir, model, sessions, **settings):
    kind, left = RedisStore if settings["redis"] else EmbeddedStore, set(sessions)

    async def commit(store, lease, *arguments, commit=kind.commit):
        if store is store.root and lease.session not in sessions:
            await asyncio.Event().wait()
        stored = await commit(store, lease, *arguments)
        if store is store.root:
            left.discard(lease.session)
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        return stored

    kind.commit = commit
    async with serving(Path(data_dir), model, **settings):
        pass


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
