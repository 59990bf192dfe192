"""The way to the worker that owns a session, in this process or in another."""
