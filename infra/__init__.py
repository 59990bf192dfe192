"""Outside systems: the store, what is kept in it, settings and metrics."""
