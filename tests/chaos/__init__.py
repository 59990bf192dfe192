"""The fault suite. `make chaos` runs it, and docs/reference/fault-suite.md says what it checks."""
