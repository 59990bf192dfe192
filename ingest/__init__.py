"""The ways in for records: the Kafka consumer, file readers and replay."""
