"""Which tests are slow by what they use or where they are, so that they need no marker of their own."""

FIXTURES = {"kafka", "guarded", "cluster_url", "sentinel_url", "visiting"}
# As parameters, these stand for one of those fixtures.
PARAMETERS = {"cluster", "cluster_url"}
PLACES = (
    "tests/chaos/test_quick.py",
    "tests/engine/backends/gpu/",
    "tests/fuzz/",
    "tests/ingest/kafka/test_broker_failure.py",
    "tests/ingest/kafka/test_topics.py",
    "tests/ingest/kafka/test_warnings.py",
)


def is_slow(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        item.nodeid.startswith(PLACES)
        or not FIXTURES.isdisjoint(item.fixturenames)
        or any(isinstance(value, str) and value in PARAMETERS for value in given)
    )
