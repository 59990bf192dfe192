"""How long the largest inputs hold up other requests."""
