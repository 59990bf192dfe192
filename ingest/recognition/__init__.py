"""Finds bars, trades, quotes and headlines in other people's tables and messages, for files, HTTP and Kafka alike."""
