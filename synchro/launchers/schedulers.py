"""Submits, lists and cancels allocations: the only door to PSI/J.

PSI/J writes the script and knows each scheduler's commands. Its own thread never polls, since it fails every job after
three errors, and takes one that is missing for completed.
"""

import math
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psij
from psij.executors.batch.batch_scheduler_executor import BatchSchedulerExecutorConfig

from synchro.launchers.job import LaunchError, State
from synchro.launchers.terms import Request, Terms

RESIDENT = [sys.executable, "-P", "-m", "synchro.launchers.resident"]

_PASSING = re.compile(
    r"timed out|unable to contact|temporarily|try again|zero bytes|connection|cannot connect|not responding"
    r"|standby|MaxSubmit|would exceed",
    re.IGNORECASE,
)
# Reasons for which Slurm keeps a job in the queue until someone changes the job or the cluster.
_STUCK = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|InvalidQOS|DependencyNeverSatisfied|ReservationDeleted"
    r"|(Assoc|QOS)(Max\w+Per(Job|Node)\w*|Min\w+)|(QOS|Account)NotAllowed|launch failed requeued held"
)
_NEVER = " (the queue does not allow its size, time or account)"
_SLURM_ENDS: dict[str, State] = {
    **dict.fromkeys(["COMPLETED", "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"], "unknown"),
    **dict.fromkeys(["CANCELLED", "PREEMPTED", "NODE_FAIL"], "evicted"),
    "TIMEOUT": "timeout",
}


class Unanswered(LaunchError):
    """The scheduler is out of reach or busy. What it was asked to do may have been done."""


class Standing(NamedTuple):
    """What the scheduler says of an allocation, and what that means for a job that left no record of its end."""

    phase: Literal["live", "stuck", "over", "missing"]
    words: str = ""
    fate: State = "unknown"


def scheduler_for(terms: Terms) -> "Scheduler":
    return {"slurm": Slurm, "flux": Flux}.get(terms.scheduler, Scheduler)(terms)


class Scheduler:
    """PBS or LSF. An allocation has a unique name before it is submitted, and an id after."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        config = BatchSchedulerExecutorConfig(initial_queue_polling_delay=10**9)
        self._executor: Any = psij.JobExecutor.get_instance(terms.scheduler, config=config)

    def submit(self, name: str, request: Request, folder: str) -> str:
        """Returns the id. Raises LaunchError with the scheduler's words."""
        kind, options = self._terms.scheduler, dict(self._terms.options)
        if request.start_time:
            flag, layout = ("a", "%Y%m%d%H%M.%S") if kind == "pbs" else ("b", "%Y:%m:%d:%H:%M")
            options[flag] = time.strftime(layout, time.localtime(request.start_time))
        for text in (folder, request.queue, request.account, request.reservation, *options.values()):
            if text and shlex.quote(text) != text:  # PSI/J's quotes do not hold for it
                raise LaunchError(f"a job script for {kind} cannot hold {text!r}; use letters, digits and _-.,:=/")
        nodes = self._terms.nodes or 1
        each = math.ceil(request.tasks * request.cores / nodes)
        resources = psij.ResourceSpecV1(
            node_count=nodes,
            processes_per_node=each,
            gpu_cores_per_process=request.gpus and math.ceil(request.gpus / (each * nodes)),
            memory=request.memory and request.memory * each,
        )
        attributes = psij.JobAttributes(
            queue_name=request.queue, account=request.account, reservation_id=request.reservation
        )
        context = {
            "job": psij.Job(psij.JobSpec(directory=Path(folder), resources=resources, attributes=attributes)),
            "custom_attributes": {kind: [{"key": key, "value": value} for key, value in options.items()]},
            "formatted_job_duration": request.minutes
            and self._executor._format_duration(timedelta(minutes=request.minutes)),
        }
        return self._send(context, [], folder)

    def _send(self, context: dict[str, Any], flags: list[str], folder: str) -> str:
        # Under PSI/J's own wrapper a shell would die of the scheduler's TERM, and end the job with no grace.
        context["psij"] = {"launch_command": ["exec", *RESIDENT, folder], "script_dir": "."}
        with (script := Path(folder, "script")).open("w", errors="surrogateescape") as file:
            self._executor.generate_submit_script(context["job"], context, file)
        program, *arguments = self._executor.get_submit_command(context["job"], script)
        output = _run([program, *flags, *arguments], folder)
        try:
            return str(self._executor.job_id_from_submit_output(output))
        except (IndexError, psij.SubmitException):
            raise Unanswered(f"{program} gave no job id: {output}") from None

    def standings(self, ids: Mapping[str, str | None]) -> dict[str, Standing]:
        """From ids by name. Those that it leaves out are missing. Raises LaunchError if there is no answer."""
        if not (names := {number: name for name, number in ids.items() if number}):
            return {}
        try:
            found = self._executor.parse_status_output(0, _run(self._executor.get_status_command(names)))
        except (AssertionError, LookupError, ValueError) as error:
            raise Unanswered(f"PSI/J cannot read the queue: {error!r}") from None
        return {
            names[number]: Standing("over" if status.final else "live", status.message or str(status.state))
            for number, status in found.items()
            if number in names
        }

    def cancel(self, name: str, number: str | None) -> None:
        if number:
            _run(self._executor.get_cancel_command(number))


class Slurm(Scheduler):
    """The request goes on sbatch's command line, where it needs no quoting and beats the SBATCH_ variables."""

    @cached_property
    def _counts_memory(self) -> bool:
        """A node that declares none has 1 MB, and Slurm would refuse every job that asks for any."""
        return set(_run(["sinfo", "--all", "--noheader", "--exact", "--format=%m"]).split()) != {"1"}

    def submit(self, name: str, request: Request, folder: str) -> str:
        memory = request.memory if request.memory and self._counts_memory else None
        wanted = {
            "ntasks": request.tasks,
            "cpus-per-task": request.cores,
            "nodes": self._terms.nodes,
            "partition": request.queue,
            "account": request.account,
            "reservation": request.reservation,
            "time": request.minutes,
            "begin": request.start_time and f"now+{max(0, int(request.start_time - time.time()))}",
            "mem-per-cpu": memory and f"{math.ceil(memory / 2**20)}M",
            "gpus": request.gpus,
        }
        options = dict(self._terms.options)
        if memory:
            options.pop("mem", None)  # sbatch takes only one of the two
        options |= {key: str(value) for key, value in wanted.items() if value}
        options |= {"job-name": name, "chdir": folder, "export": "ALL", "no-requeue": ""}  # retries are the caller's
        flags = [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]
        return self._send({"job": psij.Job(psij.JobSpec())}, flags, folder)

    def standings(self, ids: Mapping[str, str | None]) -> dict[str, Standing]:
        """PSI/J's own reader fails for all jobs when the reason of any one has a space, or is new to it."""
        found: dict[str, Standing] = {}
        for line in _run(["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%T|%r|%j"]).splitlines():
            state, _, rest = line.partition("|")
            reason, _, name = rest.partition("|")
            # A submission that was tried again can be there twice.
            if name in ids and (name not in found or found[name].phase == "over"):
                words = state if reason == "None" else f"{state}, {reason}"
                if state in _SLURM_ENDS:
                    found[name] = Standing("over", words, _SLURM_ENDS[state])
                else:
                    stuck = state == "RESV_DEL_HOLD" or (state == "PENDING" and _STUCK.fullmatch(reason))
                    found[name] = Standing("stuck", words + _NEVER) if stuck else Standing("live", words)
        return found

    def cancel(self, name: str, number: str | None) -> None:
        _run(self._executor.get_cancel_command(f"--name={name}"))


class Flux(Scheduler):
    """PSI/J reaches it through Flux's Python module, with no script."""

    def submit(self, name: str, request: Request, folder: str) -> str:
        if request.queue or request.account or request.reservation or request.memory or (self._terms.nodes or 1) > 1:
            raise LaunchError("PSI/J passes no queue, account, reservation, memory or second node to Flux")
        spec = psij.JobSpec(
            executable=RESIDENT[0],
            arguments=[*RESIDENT[1:], folder],
            stderr_path=Path(folder, "flux.out"),
            resources=psij.ResourceSpecV1(
                process_count=1, cpu_cores_per_process=request.tasks * request.cores, gpu_cores_per_process=request.gpus
            ),
            attributes=psij.JobAttributes(timedelta(minutes=request.minutes or 0)),
        )
        self._executor.submit(job := psij.Job(spec))
        status = job.wait(timedelta(seconds=120), psij.JobState.QUEUED)
        if job.native_id is None:
            raise LaunchError(status and status.message) if status else Unanswered("Flux gave no job id")
        return str(int(job.native_id))

    def standings(self, ids: Mapping[str, str | None]) -> dict[str, Standing]:
        active = {str(int(number)) for number in self._executor.list()}
        return {name: Standing("live") for name, number in ids.items() if number in active}

    def cancel(self, name: str, number: str | None) -> None:
        if number:
            self._executor.attach(job := psij.Job(), int(number))
            self._executor.cancel(job)


def _run(command: Iterable[str], folder: str | None = None) -> str:
    words = list(command)
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=180, cwd=folder, check=False
        )
    except subprocess.TimeoutExpired:
        raise Unanswered(f"{words[0]} gave no answer") from None
    except (OSError, ValueError) as error:
        raise LaunchError(f"cannot run {words[0]}: {error}") from None
    if done.returncode:
        message = " ".join((done.stderr or done.stdout).split()) or f"{words[0]} ended with status {done.returncode}"
        raise (Unanswered if done.returncode < 0 or _PASSING.search(message) else LaunchError)(message)
    return done.stdout
