import csv
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from headstart.cli.main import main


@pytest.fixture
def backtest(tmp_path, monkeypatch):
    """Gives what was printed, and the rows of each table. `standing` is a file, or what one would hold."""

    def run(*arguments, standing, status=0, chart=False):
        if isinstance(standing, dict | list):
            (file := tmp_path / "standing.json").write_text(json.dumps(standing))
            standing = file
        flags = "--standing", standing, "--output", (output := tmp_path / "out"), "--data-dir", tmp_path
        with monkeypatch.context() as patch:
            if not chart:
                patch.setattr("headstart.backtest.chart.draw", lambda *_: None)
            result = CliRunner().invoke(main, ["backtest", *map(str, (*arguments, *flags))], catch_exceptions=False)
        assert result.exit_code == status, result.output
        tables = {each.stem: list(csv.DictReader(each.read_text().splitlines())) for each in output.glob("*.csv")}
        return SimpleNamespace(said=" ".join(result.output.split()), folder=output, **tables)

    return run
