"""A chat's prompt, its sampling and its reply."""
