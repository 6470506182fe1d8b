"""Steer MPI programs by their global state.

Names are imported on first use, so that `import synchro` is quick and initialises no MPI.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from synchro.system.failure import abort_on_uncaught_exceptions

if TYPE_CHECKING:
    from synchro.core.control import Control
    from synchro.core.errors import Cancelled, HubError, SynchroError
    from synchro.core.predicate import Predicate, on_signal, predicate
    from synchro.core.state import Changes, State
    from synchro.fleet import Fleet
    from synchro.flow.builder import Flow
    from synchro.hub import Hub, Member
    from synchro.runtime.app import App

__all__ = [
    "App",
    "Cancelled",
    "Changes",
    "Control",
    "Fleet",
    "Flow",
    "Hub",
    "HubError",
    "Member",
    "Predicate",
    "State",
    "SynchroError",
    "on_signal",
    "predicate",
]

_HOMES = {
    "App": "runtime.app",
    "Cancelled": "core.errors",
    "Changes": "core.state",
    "Control": "core.control",
    "Fleet": "fleet",
    "Flow": "flow.builder",
    "Hub": "hub",
    "HubError": "core.errors",
    "Member": "hub",
    "Predicate": "core.predicate",
    "State": "core.state",
    "SynchroError": "core.errors",
    "on_signal": "core.predicate",
    "predicate": "core.predicate",
}
_PACKAGES = {"balance", "fleet", "flow", "hub", "launchers", "predicates", "recording", "search", "testing"}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"synchro.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'synchro' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"synchro.{_HOMES[name]}"), name)
    return value


# A script in a clone imports the clone, even if synchro is installed. There, predicates/ and apps/ lie beside it.
if not os.path.isdir(os.path.join(__path__[0], "predicates")):
    __path__.append(os.path.dirname(__path__[0]))

abort_on_uncaught_exceptions()
if os.environ.get("SYNCHRO_HUB"):
    # Now, since the program may change its directory before it joins, or keep a reference to sys.exit.
    os.environ["SYNCHRO_HUB"] = os.path.abspath(os.environ["SYNCHRO_HUB"])
    import_module("synchro.system.exits").watch()
