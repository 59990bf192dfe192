"""Messages in Confluent's framing, and the schema registry that says how to decode them."""
