"""Outside systems: the store, settings and metrics."""
