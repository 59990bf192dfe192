"""The fault suite. `make chaos` runs it, and docs/guarantees.md says what it checks."""
