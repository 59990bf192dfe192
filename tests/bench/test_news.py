import json

import pytest
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.lessons.teaching import news_model
from tests.support.models import save_tiny_model
from tests.support.news import label_of, tweets, wire

pytestmark = pytest.mark.slow


def tables(*arguments):
    result = CliRunner().invoke(main, ["bench", *map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return list(json.loads(result.stdout).values())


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
