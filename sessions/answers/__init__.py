"""From the model's readings to answers, and which query may be served which."""
