"""The fault suite. `make chaos` runs it, and docs/robustness.md says what it checks."""
