"""Notes: what is stored of them, and the service on a worker that recalls them."""
