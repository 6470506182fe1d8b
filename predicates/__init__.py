"""Ready-made predicates. One line attaches one: `App(state, predicates=[converged("residual", 1e-8)])`.

None takes an initial value for a report. Each picks the kind of state that makes it right, and `.using`
changes its region or terms. They use the public API alone, so they are also examples to copy.
"""

from synchro.predicates.budget import time_budget
from synchro.predicates.conditions import all_of, any_of, converged, quorum, terminated, when
from synchro.predicates.health import diverged, invariant, stalled
from synchro.predicates.programs import member_failed, summary
from synchro.predicates.sharing import best_value, imbalance, straggler

__all__ = [
    "all_of",
    "any_of",
    "best_value",
    "converged",
    "diverged",
    "imbalance",
    "invariant",
    "member_failed",
    "quorum",
    "stalled",
    "straggler",
    "summary",
    "terminated",
    "time_budget",
    "when",
]
