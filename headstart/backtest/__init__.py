"""Runs standing queries and alerts over files by the live rules, and measures what followed."""
