"""Compares what is seen today with what a release showed."""

import pytest


def as_recorded(value, recorded):
    """Drops the fields that were added since, and forgives the rounding of another CPU, so that `==` can judge."""
    if isinstance(value, dict) and isinstance(recorded, dict) and recorded:
        return {field: as_recorded(value[field], inner) for field, inner in recorded.items() if field in value}
    if isinstance(value, list) and isinstance(recorded, list) and len(value) == len(recorded):
        return list(map(as_recorded, value, recorded))
    return recorded if isinstance(recorded, float) and value == pytest.approx(recorded, abs=1e-3) else value
