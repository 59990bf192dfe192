"""Alerts: their definitions, their delivery, and the history of what fired."""
