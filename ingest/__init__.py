"""Feeds in: the Kafka consumer, file readers and replay."""
