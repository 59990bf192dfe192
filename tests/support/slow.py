"""Which tests are slow by what they use or where they are, so that they need no marker of their own."""

FIXTURES = {"kafka", "guarded", "cluster_url", "sentinel_url", "visiting"}
# These stand for a Redis Cluster, and for a decoder that Triton interprets.
PARAMETERS = {"cluster", "cluster_url", "bucketed"}
PLACES = (
    "tests/chaos/test_quick.py",
    "tests/engine/backends/gpu/",
    "tests/engine/backends/test_compiled_decoder.py::test_a_damaged_or_unwritable_cache",
    "tests/engine/backends/test_compiled_decoder.py::test_the_fastest_tiling",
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
