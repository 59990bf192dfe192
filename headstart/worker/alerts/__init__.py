"""Writes history and firings with the commits that cause them."""
