"""Computing answers before they are asked for."""
