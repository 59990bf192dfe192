"""Chats: the rules of a prompt and a reply, the service on a worker, and the responses that are kept."""
