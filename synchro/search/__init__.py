"""Parallel branch and bound. Each worker owns its part of the tree, and nodes move from rank to rank."""

from synchro.search.problem import Problem
from synchro.search.progress import global_bound
from synchro.search.result import Checkpointed, Result, WorkerResult
from synchro.search.solver import solve

__all__ = ["Checkpointed", "Problem", "Result", "WorkerResult", "global_bound", "solve"]
