"""Helpers that run the servers which headstart depends on."""
