"""A signal before the wall-time limit."""

import math
import os
import re
import subprocess
import sys
import time

from synchro import Control, Predicate, State, predicate

_TIME_LEFT = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


def time_budget(
    seconds: float | None = None, margin: float | None = None, signal: str = "checkpoint"
) -> Predicate:
    """Signals once, `margin` seconds before the run has lasted `seconds` or Slurm ends the job.

    The margin is by default a tenth of the time, and at most five minutes. With neither limit it never
    signals, so one script serves on a laptop and on a cluster.
    """

    @predicate(on="observed", latest=True, once=True, every=min(0.25, max(0.001, (seconds or 25) / 100)))
    def time_budget(state: State, control: Control) -> None:
        if "due" not in control.memory:
            limit = min(math.inf if seconds is None else seconds, control.now + slurm_time_left())
            control.memory["due"] = limit - (min(300, limit / 10) if margin is None else margin)
        if control.now >= control.memory["due"]:
            control.signal(signal)

    return time_budget


def slurm_time_left() -> float:
    """Seconds until Slurm ends this job; infinity outside a job, or in one without a limit."""
    if end := os.environ.get("SLURM_JOB_END_TIME"):  # since Slurm 23.02
        return int(end) - time.time()
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return math.inf
    try:
        command = ["squeue", "--noheader", f"--jobs={job}", "--format=%L"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        print(
            f"synchro: time_budget cannot read the job's time limit ({error}); give it seconds",
            file=sys.stderr,
        )
        return math.inf
    if not (match := _TIME_LEFT.match(answer.strip())):
        return math.inf
    days, hours, minutes, rest = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest
