"""Holds today's code to what each release stored. `record.py` makes a release's folder."""

from pathlib import Path

FOLDER = Path(__file__).with_name("releases")
RELEASES = sorted(path for path in FOLDER.iterdir() if path.is_dir())
