"""One server for a run of tests. It has a thread of its own, because each test has a new event loop."""

from contextlib import ExitStack
from itertools import groupby

from anyio.from_thread import start_blocking_portal

from tests.support.api import path


class SharedServer:
    """At most one is up, and only while tests share it: metrics, `stall` and `clock` reach all in a process."""

    def __init__(self):
        self._stack, self._kind, self._url = ExitStack(), None, None

    def url_of(self, kind, start):
        if kind != self._kind:
            self.stop()
            portal = self._stack.enter_context(start_blocking_portal())
            self._url = self._stack.enter_context(portal.wrap_async_context_manager(start())).url
            self._kind = kind
        return self._url

    def stop(self):
        self._kind = None
        self._stack.close()


def kind_for(item):
    """The fixture whose shared server this test takes, or an empty string."""
    if not item.get_closest_marker("shared_server") or item.get_closest_marker("own_server"):
        return ""
    if "redis_url" in item.fixturenames or "clock" in item.fixturenames:
        return ""
    if "either_api" in item.fixturenames:
        return item.callspec.params["either_api"]
    return next((name for name in ("api", "split_api") if name in item.fixturenames), "")


def bring_together(items):
    """Within each file, so that it starts each kind of shared server once."""
    items[:] = [item for _, file in groupby(items, lambda item: item.path) for item in sorted(file, key=kind_for)]


async def empty(api):
    for each in (await api.ok("GET", "/v1/sessions"))["sessions"]:
        await api.ok("DELETE", path(each["id"]))
