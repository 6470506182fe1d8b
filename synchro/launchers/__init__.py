"""Starts jobs here or on a cluster, and follows them to their end.

    with Local() as launcher:
        launcher.start(Job(["gzip", "data"], "attempts/1"))
        launcher.start(program("heat.py", workers=4, folder="attempts/2"))
        while launcher.jobs:
            for ended in launcher.wait():
                print(ended.job.folder, ended)

Nothing here imports NumPy, psutil, PSI/J or MPI before a job needs it.
"""

from synchro.launchers.job import Ended, Job, LaunchError, Taken, program
from synchro.launchers.launcher import Launcher
from synchro.launchers.local import Local
from synchro.launchers.naming import check, create

__all__ = ["Ended", "Job", "LaunchError", "Launcher", "Local", "Taken", "check", "create", "program"]
