"""The decoders: each runs a pass in its own way."""
