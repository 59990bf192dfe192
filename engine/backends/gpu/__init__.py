"""Passes of fixed sizes on a CUDA GPU: Triton kernels over the pool, replayed as CUDA graphs."""
