"""How fast the work is done that needs no model: screens, expressions, ingest and alerts."""
