"""Keeping history, and firing and delivering alerts."""
