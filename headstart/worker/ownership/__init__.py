"""Which sessions this worker owns."""
