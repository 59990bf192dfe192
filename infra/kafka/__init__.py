"""How to reach Kafka, and what the store keeps of subscriptions."""
