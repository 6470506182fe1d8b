"""A signal before the wall-time limit."""

import math
import os
import re
import subprocess
import sys
import time

from synchro import Control, Predicate, State, predicate

_TIME_LEFT = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


def time_budget(seconds: float | None = None, margin: float | None = None, signal: str = "checkpoint") -> Predicate:
    """Signals once, `margin` seconds before the run has lasted `seconds` or Slurm ends the job.

    The margin is by default a tenth of the time, and at most five minutes. With neither limit it never
    signals, so one script serves on a laptop and on a cluster.
    """
    if seconds is not None and (isinstance(seconds, str) or not seconds > 0):
        raise ValueError(f"time_budget needs a positive number of seconds, not {seconds!r}")
    if margin is not None and not 0 <= margin < (seconds or math.inf):
        raise ValueError(f"time_budget needs a margin of 0 or more, and below its seconds, not {margin!r}")

    @predicate(on="observed", latest=True, once=True, every=min(0.25, max(0.001, (seconds or 25) / 100)))
    def time_budget(state: State, control: Control) -> None:
        if "due" not in control.memory:
            job_ends = control.given("end of the Slurm job", lambda: control.now + slurm_time_left())
            limit = min(math.inf if seconds is None else seconds, job_ends)
            control.memory["due"] = limit - (min(300, limit / 10) if margin is None else margin)
        if control.now >= control.memory["due"]:
            control.signal(signal)

    return time_budget


def slurm_time_left() -> float:
    """Seconds until Slurm ends this job; infinity outside a job, or in one without a limit."""
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    # The variable is set once, so an end that has passed may have been put off since.
    left = int(end) - time.time() if end.isdecimal() and int(end) else math.inf
    if 0 < left < math.inf or not (job := os.environ.get("SLURM_JOB_ID")):
        return left
    try:
        return _ask_squeue(job)
    except (OSError, subprocess.SubprocessError, ValueError) as error:
        print(f"synchro: time_budget cannot read the job's limit ({error}); give it seconds", file=sys.stderr)
        return left


def _ask_squeue(job: str) -> float:
    # A user's SQUEUE_PARTITION and the like could filter this job out.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--noheader", f"--jobs={job}", "--format=%A %L"]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=20, env=environment)
    # One task of a job array has the id of the whole array, for which squeue lists every task.
    for words in map(str.split, answer.stdout.splitlines()):
        if words == [job, "UNLIMITED"]:
            return math.inf
        if len(words) == 2 and words[0] == job and (match := _TIME_LEFT.fullmatch(words[1])):
            days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    raise ValueError(f"squeue answered {(answer.stdout + answer.stderr).strip()!r:.200}")
