"""How the service stands large inputs, many sessions and floods. docs/figures.md has the method."""
