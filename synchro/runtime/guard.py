"""Communicators that refuse to communicate where a signal could cut across the call."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from mpi4py import MPI

from synchro.runtime.delivery import Delivery

_LOCAL = ("_", "Get_", "Set_", "Is_", "Delete_", "Shift", "Compare", "Abort", "Free", "free", "py2f", "toint")
_MAKERS = ("Clone", "Create", "Dup", "Idup", "Merge", "Split", "Sub")
_PICKLED_REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")
_KINDS = (MPI.Cartcomm, MPI.Graphcomm, MPI.Distgraphcomm, MPI.Intracomm, MPI.Intercomm)

deliveries: list[Delivery] = []
"""The worker's, during a run."""


def guarded(value: Any) -> Any:
    """A guarded copy of a communicator, whose offspring are guarded too. Other values pass through."""
    if type(value) is tuple:
        return tuple(map(guarded, value))
    kind: Any = type(value)
    return _subclass(kind)(value) if kind in _KINDS else value


@cache
def _subclass(kind: Any) -> Any:
    methods = {
        name: _guard(name, getattr(kind, name))
        for name in dir(kind)
        if not name.startswith(_LOCAL) and hasattr(getattr(kind, name), "__get__") and callable(getattr(kind, name))
    }
    return type(kind.__name__, (kind,), methods)


def _guard(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    makes, reduces = name.startswith(_MAKERS), name in _PICKLED_REDUCTIONS

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        for delivery in deliveries:
            if delivery.handling or delivery.unaligned:
                delivery.check_communication(f"comm.{name}()")
        if reduces and not vars(comm := args[0]).get("_has_reduced"):
            # In the first of these mpi4py waits for the others with the GIL held, so we could not confirm.
            comm.Barrier()
            comm._has_reduced = True
        return guarded(method(*args, **kwargs)) if makes else method(*args, **kwargs)

    return call
