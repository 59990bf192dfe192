"""The KV pool, and which of its cells holds which token."""
