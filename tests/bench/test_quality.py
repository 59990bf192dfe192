"""That the benchmarks of quality score what they name."""

import pytest

from headstart.lessons.teaching import news_model
from tests.bench.running import tables
from tests.headstart.cli.test_commands import run
from tests.support.data import random_walk, write_bars
from tests.support.models import save_tiny_model
from tests.support.news import label_of, tweets, wire
from tests.support.tables import column

pytestmark = pytest.mark.slow


def written(path, records):
    path.write_text("text,label\n" + "".join(f"{each['text']},{label_of(each['text'])}\n" for each in records))
    return path


def test_the_queue_and_a_file_are_scored_on_the_test_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(news_model, "POOL_MB", 4)
    model = save_tiny_model(tmp_path / "model", num_hidden_layers=4, initializer_range=0.05)
    files = (
        "--teach-on",
        written(tmp_path / "a.csv", wire(1000)),
        "--test-on",
        written(tmp_path / "b.csv", wire(90, 2000)),
    )
    asked = "--question", "Good news?", "--choices", "good,bad", "--labels", 30, "--labels", 220, "--seeds", 1
    (few, many), (from_file,) = tables(
        "news", *files, *asked, "--file-risk", 0.05, "--news-model", model, "--data-dir", tmp_path
    )
    assert (few["bad certified"], many["of those, wrong"], many["runs that certified it"]) == ("0.0%", "0.0%", "1 of 1")
    assert float(from_file["right"].rstrip("%")) > 90


def test_feeds_are_told_apart(tmp_path):
    files = written(tmp_path / "wire.csv", wire(150)), written(tmp_path / "tweets.csv", tweets(150))
    ((first, second),) = tables("feeds", *files, "--examples", 100)
    assert (first["tweets"], second["wire"], first["wire"]) == ("0.0%", "0.0%", "100.0%")


def test_the_trend_is_scored_in_every_variant_on_later_windows_only(tmp_path, tiny):
    earlier = write_bars(tmp_path / "earlier.jsonl", random_walk(900))
    later = write_bars(tmp_path / "later.jsonl", random_walk(1100, "LATER", seed=1))
    (profile := tmp_path / "profile.json").write_text('{"window": 6}')
    flags = "--model", tiny, "--pool-mb", 2, "--profile", profile, "--risk", 0.05, "--data-dir", tmp_path
    rows, (series,) = tables("quality", "--calibrate-on", earlier, "--test-on", later, *flags)
    assert column(rows, "summary") == ["yes", "yes", "no", "no"]
    assert column(rows, "read-out") == ["raw", "calibrated"] * 2
    assert set(column(rows, "windows")) <= {27, 28, 29}
    assert (series["series"], series["header right"]) == ("LATER", rows[1]["header right"])
    refused = run("bench", "quality", "--calibrate-on", earlier, "--test-on", earlier, *flags, status=1)
    assert "later than" in refused.stderr
