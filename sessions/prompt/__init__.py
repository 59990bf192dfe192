"""The tokens that the model sees of a session."""
