"""Alerts in the store, their history, and their webhooks."""
