"""How fast a desk's work is done: computed answers, screens, and ingest with expressions."""
