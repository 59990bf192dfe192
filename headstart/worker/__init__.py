"""A worker: it owns sessions, commits their records and keeps their answers ready."""
