"""A session's state, and every change to it."""
