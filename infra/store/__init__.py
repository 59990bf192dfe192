"""Where sessions, leases and ready answers live: Redis, or an embedded store."""
