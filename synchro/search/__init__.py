"""Parallel branch and bound. Each worker owns its part of the tree, and nodes move from rank to rank."""

from synchro.search.ledger import serve
from synchro.search.problem import Problem
from synchro.search.progress import global_bound
from synchro.search.result import AppResult, Checkpointed, Disconnected, Result, WorkerResult
from synchro.search.solver import solve

__all__ = [
    "AppResult",
    "Checkpointed",
    "Disconnected",
    "Problem",
    "Result",
    "WorkerResult",
    "global_bound",
    "serve",
    "solve",
]
