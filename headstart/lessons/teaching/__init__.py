"""Makes calibrations and lessons from files."""
