"""Implementations of a training step's hot spots: plain torch, Numba and CUDA graphs."""
