"""Evaluations of answers."""
