"""Reads live prices and news from exchanges, Alpaca and feeds."""
