"""Reads the files that vendors and spreadsheets write. What cannot be read for certain is refused."""
