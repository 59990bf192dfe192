"""docs/architecture.md names only files and functions that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
PATH = r"\b(?:bench|engine|headstart|infra|ingest|query_gateway|schemas|sessions|tests)/[\w/]*(?:\.py|\.lua)?"


def test_every_path_exists():
    paths = set(re.findall(rf"(?<![\w/]){PATH}", PAGE))
    assert len(paths) > 50
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_each_step_is_defined_in_its_file():
    steps = re.findall(rf"^ *({PATH}) +`([\w.]+)`", PAGE, re.MULTILINE)
    assert len(steps) > 40
    for path, name in steps:
        assert re.search(rf"(def|function) {name}\(", (ROOT / path).read_text(encoding="utf-8")), (path, name)
