"""The model: loading, the KV pool, attention, scheduling and calibration."""
