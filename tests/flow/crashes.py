"""As a program: runs flow.py and kills the engine at one record of its journal, then resumes; for every record.

crashes.py FLOW MODE. It prints a line of JSON for each run.
"""

import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from synchro.flow import builder, journal, running  # noqa: F401  so that no fork has to import it
from synchro.flow.loading import load


def in_a_fork(act):
    if not (child := os.fork()):
        try:
            act()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def crash(folder, mode, number):
    """ "torn" is after all that the earlier records call for is done, and "written" is before that for this one."""
    append, count = journal.Journal._append, itertools.count()

    def dying(self, pieces):
        if next(count) != number:
            return append(self, pieces)
        data = b"".join(pieces)
        append(self, [data if mode == "written" else data[: len(data) // 2]])
        return os.kill(os.getpid(), signal.SIGKILL)

    journal.Journal._append = dying
    running.run(load(folder / "flow.py"), folder / "run", running.Settings(slots=3, quiet=True))


def finish(folder):
    result = running.resume(folder / "run", settings=running.Settings(quiet=True))
    print(json.dumps([result.state, result["all"], (folder / "log").read_text().split()]), flush=True)


if __name__ == "__main__":
    for number in itertools.count(1):
        (folder := Path(f"{number}").resolve()).mkdir()
        shutil.copy(sys.argv[1], folder / "flow.py")
        status = in_a_fork(lambda: crash(folder, sys.argv[2], number))  # noqa: B023
        assert status in (0, -signal.SIGKILL)
        assert in_a_fork(lambda: finish(folder)) == 0
        if status == 0:
            break
