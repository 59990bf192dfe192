"""Puts what a release stored back in place, as if the release had stopped a moment ago."""

import asyncio
import json
import os
import re
import sys
import time
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from tests.compatibility import FOLDER
from tests.compatibility.changes import as_today
from tests.compatibility.dumps import restore_data_dir, restore_redis
from tests.compatibility.scenario import GAINED, KEY, TENANT
from tests.compatibility.tiny_model import EMBEDDER
from tests.support.api import CONFIG, calling, serving


class Recording:
    """One store of one release. `seen` is what that release showed of it, and `setup` what was done to it."""

    def __init__(self, release, store, data_dir, model, redis_url, receiver):
        self._source = release / ("redis.json" if store == "redis" else "data")
        self._data_dir, self._model, self._redis_url, self._receiver = data_dir, model, redis_url, receiver
        self._settings = {"redis": redis_url, "allow_webhook": (receiver.host,), "embedding_model": EMBEDDER}
        text = (release / f"seen-{store}.json").read_text()
        self.setup = json.loads(text)["setup"]
        self._began, self._ended = self.setup.get("microseconds", (0, 0))
        self._age = time.time_ns() // 1000 - self._ended
        self.seen = json.loads(self._redirected(text), object_hook=self._published_lately)
        for tenant in ("default", "tenant"):
            as_today(self.seen[tenant])

    def restore(self, topic_id=None):
        """Kafka picks a topic's id. With a new one in place of the old, that topic is the log that the release read."""

        def edit(text):
            text = text.replace(self.setup["topic_id"], topic_id or self.setup["topic_id"])
            return re.sub(r"(?<![\w.])\d{16}(?!\w)", self._lately, self._redirected(text))

        if self._redis_url:
            restore_redis(self._source, self._redis_url, edit)
        else:
            restore_data_dir(self._source, self._data_dir, edit)

    @asynccontextmanager
    async def served(self, **settings):
        """Yields a caller for the default tenant, and one for the other."""
        settings |= self._settings
        async with (
            serving(self._data_dir, self._model, config=CONFIG, api_key=KEY, **settings) as api,
            calling(api.url, TENANT) as tenant,
        ):
            if "recalled" in self.seen["default"]:
                # This waits for the embedder, whose loading could otherwise outlast a short test.
                await api.ask("ACME", **GAINED, recall=1)
            yield api, tenant

    async def killed_after_migrating(self, sessions, **settings):
        """Gives the exit status of a server in a process of its own."""
        given = {"data_dir": str(self._data_dir), "model": self._model, "sessions": sessions, **self._settings}
        command = sys.executable, "-m", "tests.compatibility.killed_worker", json.dumps(given | settings)
        process = await asyncio.create_subprocess_exec(
            *command, env=os.environ | {"PYTHONPATH": str(FOLDER.parents[2])}
        )
        try:
            return await process.wait()
        finally:
            if process.returncode is None:
                process.kill()

    async def open_store(self):
        return await RedisStore.open(self._redis_url) if self._redis_url else EmbeddedStore(self._data_dir)

    def _redirected(self, text):
        return text.replace(self.setup["webhook_host"], self._receiver.host) if "webhook_host" in self.setup else text

    def _lately(self, found):
        """Firings are given up after days, and history after weeks. Both are numbered by the clock's microseconds."""
        number = int(found[0])
        return str(number + self._age) if self._began <= number <= self._ended else found[0]

    def _published_lately(self, fields):
        if "published" in fields:
            moved = datetime.fromisoformat(fields["published"]) + timedelta(microseconds=self._age)
            fields["published"] = moved.isoformat().replace("+00:00", "Z")
        return fields
