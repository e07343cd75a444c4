"""Spectral solvers, wavelets and wavelet diffusion models for PDEs, in JAX."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used, so that the solver
# does not wait for Flax and Matplotlib, nor the `ftx` command for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
