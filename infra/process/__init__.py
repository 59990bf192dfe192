"""A running process: its logs, its metrics, its memory and its limits."""
