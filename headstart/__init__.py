"""Keeps a language model's KV cache current with market data, and answers before it is asked."""
