"""The 0/1 knapsack problem. The solver is in `problem`, so that reading a file needs no Numba."""

from .instance import Instance
from .layouts import read

__all__ = ["Instance", "read"]
