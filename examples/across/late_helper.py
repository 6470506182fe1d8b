"""Open work moves from a loaded program to an idle one, which here starts after the work has begun.

    python late_helper.py

This script is the hub. It starts one MPI job on a list of uneven tasks, and a second one once the first is at work.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import synchro
from synchro import balance
from synchro.launchers import Local, program


def simulate(case: int) -> tuple[int, str]:
    time.sleep(0.02 * (case % 5))
    return case * case, os.environ["SYNCHRO_NAME"]


def work(cases: int) -> None:
    results = balance.map(simulate, range(cases), across=True)
    if results is not None:  # on rank 0 of every program
        shares = sorted(Counter(name for _, name in results).items())
        # One write, since both programs print at the same moment, and their output is not buffered.
        sys.stdout.write(f"the sum is {sum(square for square, _ in results)}; tasks by program: {dict(shares)}\n")


def serve(cases: str, folder: Path) -> int:
    hub = synchro.Hub({}, members=["early", "late"], file=folder / "hub.json")
    service = balance.serve(hub)
    with hub, Local() as launcher:

        def start(name: str) -> None:
            env = {"SYNCHRO_HUB": str(hub.file), "SYNCHRO_NAME": name}
            launcher.start(program(__file__, cases, workers=2, folder=folder / name, env=env, stdout=1, stderr=2))

        ended = []
        hub.wake_on(launcher.fileno(), lambda: ended.extend(launcher.collect()))
        start("early")
        hub.run(until=lambda: service.ledgers or ended)
        start("late")
        hub.run(until=lambda: not launcher.jobs)
    return int(not all(job.ok for job in ended))


if __name__ == "__main__":
    cases = sys.argv[1] if sys.argv[1:] else "300"
    if "SYNCHRO_HUB" in os.environ:
        work(int(cases))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(serve(cases, Path(scratch)))
