"""The papers' equations in PyTorch, and the Numba and Triton kernels that make them fast."""
