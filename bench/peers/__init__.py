"""headstart against other engines, and against the limit of the CPU's arithmetic."""
