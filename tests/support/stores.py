"""Writes to a store as a worker would, with no core between."""

from headstart.sessions.state import parts
from headstart.sessions.write_set import WriteSet


def whole(state, **fields):
    return WriteSet(state.version, state.exists, parts.whole(state), whole=True, **fields)


async def commit(store, lease, state, receipt=None, **fields):
    assert await store.commit(lease, whole(state, **fields), receipt)


async def publish(store, lease, version, answers, complete):
    listed = [(text, (field,)) for field, text in answers.items()]
    return await store.publish(lease, WriteSet(version, answers=listed, complete=complete))
