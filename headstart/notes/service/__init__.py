"""Notes: finding those that bear on a question, and having their keys and values ready."""
