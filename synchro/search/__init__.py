"""Parallel branch and bound."""

from synchro.search.problem import Problem

__all__ = ["Problem"]
