"""How the service stands large inputs, many sessions and floods. docs/robustness.md has the method."""
