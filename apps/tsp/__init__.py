"""The travelling salesman problem. The solver is in `problem`, so that reading a file needs no Numba."""

from .instance import Instance
from .tsplib import read, write_tour

__all__ = ["Instance", "read", "write_tour"]
