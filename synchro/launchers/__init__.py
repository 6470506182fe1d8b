"""Starts jobs here or on a cluster, and follows them to their end.

    with Local() as launcher:
        launcher.start(Job(["gzip", "data"], "attempts/1"))
        launcher.start(program("heat.py", workers=4, folder="attempts/2"))
        while launcher.jobs:
            for ended in launcher.wait():
                print(ended.job.folder, ended)

Names are imported on first use, since every keeper and every rank of `synchro run` starts in this package. Nothing here
imports NumPy, psutil, PSI/J or MPI before a job needs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from synchro.launchers.job import Ended, Job, LaunchError, Taken, program
    from synchro.launchers.launcher import Launcher
    from synchro.launchers.local import Local
    from synchro.launchers.naming import check, create
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'job')}"), name)
        return value


__all__ = ["Ended", "Job", "LaunchError", "Launcher", "Local", "Taken", "check", "create", "program"]
_HOMES = {"Launcher": "launcher", "Local": "local", "check": "naming", "create": "naming"}
