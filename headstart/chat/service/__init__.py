"""Chats, on the same engine as the sessions."""
