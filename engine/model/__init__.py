"""Loading a model and its tokenizer, and checking them."""
