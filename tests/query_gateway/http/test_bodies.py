import pytest

from headstart.query_gateway.http.bodies import MIB, limit_for


@pytest.mark.parametrize(
    ("path", "mebibytes"),
    [
        (b"/v1/sessions/BTC%2FUSD/records", 16),
        (b"/v1/chat/completions", 4),
        (b"/v1/messages/count_tokens", 4),
        (b"/v1/sessions/records", 1),
        (b"/v1/sessions/SPY/standing/records", 1),
        (b"/v1/notes/messages", 1),
    ],
)
def test_the_route_sets_the_limit_of_a_body_and_a_name_in_the_path_does_not(path, mebibytes):
    assert limit_for(path) == mebibytes * MIB
