"""Runs standing queries and alerts over files by the live rules, and measures what followed."""

from headstart.backtest.whole import backtest

__all__ = ["backtest"]
