"""Passes of fixed sizes on a CUDA GPU: fused attention over the pool, replayed as CUDA graphs."""
