"""The commands under `headstart bench`. docs/figures.md has their methods."""
