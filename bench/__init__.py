"""The benchmarks behind docs/figures.md. Those that need a server run on `rig.py`."""

from typing import Any

Tables = dict[str, list[dict[str, Any]]]
"""What a benchmark found: rows, by the title of their table."""
