"""The fault suite. `make chaos` runs it, and docs/production.md says what it checks."""
