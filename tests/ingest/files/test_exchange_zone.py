from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files


def test_times_of_day_with_no_zone_are_the_exchanges_unless_one_is_given(tmp_path):
    def first(time, **hints):
        (file := tmp_path / "SPY.csv").write_text(f"time,close\n{time},1\n")
        table, _ = read_files([file], Hints(calendar="XNYS", **hints), lambda _: None)
        return next(iter(table.records()))["time"]

    assert first("2024-03-01 09:30") == first("2024-03-01 14:30Z") == first("2024-03-01 14:30", timezone="UTC")
    assert first("2024-03-01") == first("2024-03-01 00:00Z")
