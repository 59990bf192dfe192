from datetime import UTC, datetime

import pytest

from headstart.sessions.state.horizon import Horizon

# It is eleven at night in UTC, and so the next morning in Sydney.
HORIZON = Horizon(300, datetime(2024, 3, 4, 23, 5, tzinfo=UTC), datetime(2024, 3, 5, 13, tzinfo=UTC))


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("time,close\n2024-03-04,1\n2024-03-05,1\n2024-03-06,1\n", 2),
        ("time,close\n2024-03-04 23:00,1\n2024-03-05 00:00,1\n", 1),
        ("time,text\n2024-03-04,Up\n2024-03-05,Down\n", 1),
    ],
)
def test_only_todays_daily_bar_may_be_hours_ahead(read, monkeypatch, content, kept):
    monkeypatch.setattr(Horizon, "from_now", lambda _: HORIZON)
    assert len(read(content, max_future_seconds=300)) == kept
    assert "skipped 1 (dated more than 300 s ahead: give --timezone" in read.said
