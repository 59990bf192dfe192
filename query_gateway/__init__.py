"""HTTP out: routes, the fast path and forwarding."""
