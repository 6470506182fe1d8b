"""From a wanted result to a scheduled run: catalogue, composition, history, schedulers and late binding.

Names are imported on first use, because every run imports `history`, and most need nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synchro.flow.planning.catalogue import Catalogue
    from synchro.flow.planning.needs import Needs
    from synchro.flow.planning.placing import place
    from synchro.flow.planning.problem import Objective, Option, Plan, Problem, Task
    from synchro.flow.planning.resources import Resource
    from synchro.flow.planning.values import PlanningError

__all__ = ["Catalogue", "Needs", "Objective", "Option", "Plan", "PlanningError", "Problem", "Resource", "Task", "place"]

_HOMES = {
    "Catalogue": "catalogue",
    "Needs": "needs",
    "PlanningError": "values",
    "Resource": "resources",
    "place": "placing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'problem')}"), name)
