"""The work that runs a node's jobs and scripts, and what their ends mean."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synchro.flow.formats.dagman.cluster import MAX_JOBS, Cluster
from synchro.flow.formats.dagman.dag import Dag, Node, Script
from synchro.flow.formats.dagman.expressions import holds
from synchro.flow.formats.dagman.jobs import Job
from synchro.flow.formats.source import Where
from synchro.flow.net import Binding, Net, Route, Transition
from synchro.flow.work import Cases, Command, Outcome, Value, Work
from synchro.system.failure import CHECKPOINTED

# DAGMan's values of $RETURN for a job that has no exit status.
NOT_SUBMITTED, REMOVED, SKIPPED = -1001, -1002, -1004
MAX_SCRIPTS = 20
MAX_STARTS = 1000
"""Of a job that keeps exiting with 75, which to its author may mean something else."""
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _description(job: Job, binding: Binding) -> Path:
    return binding.run_folder.absolute() / "sandboxes" / f"{job['id']}.json"


def _restarts(node: Node, job: Job) -> bool:
    """Exit status 75 asks for a restart, as in every flow, unless the workflow has its own use for it."""
    return CHECKPOINTED not in (node.unless_exit, node.abort_on) and "policy" not in job


def job_work(dag: Dag, node: Node, job: Job, binding: Binding) -> Work:
    if "noop" in job:
        return Value(None)
    folder, program = node.folder / job.get("folder", ""), node.folder / job["program"]
    if not folder.is_dir():
        raise node.where.error(f"there is no folder {folder}")
    streams: dict[str, Any] = {}
    for ours, theirs in {"stdin": "input", "stdout": "output", "stderr": "error"}.items():
        if name := job.get(theirs):
            streams[ours] = str(path := folder / str(name))
            if ours != "stdin":
                path.parent.mkdir(parents=True, exist_ok=True)
    argv = [str(program), *job.get("arguments", ())]
    # HTCondor runs a copy of the program, so many workflows never made theirs executable.
    unmarked = program.is_file() and not os.access(program, os.X_OK)
    if "transfer" in job or "checkpoint" in job or unmarked:
        copied = unmarked or ("transfer" in job and not os.path.isabs(job["program"]))
        (description := _description(job, binding)).parent.mkdir(exist_ok=True)
        # By rename, since after a resume the job may be reading it.
        partial = description.with_suffix(".partial")
        more = {"program": str(program), "copy_program": copied, "restarts": _restarts(node, job)}
        partial.write_text(json.dumps({**job, **more}))
        partial.replace(description)
        argv = [sys.executable, "-P", str(Path(__file__).with_name("sandbox.py")), str(description)]
    cores = job.get("cores", 1)
    return Command(
        argv,
        cwd=str(folder),
        env=dict.fromkeys(_THREADS, str(cores)) | dag.environment | job.get("environment", {}),
        cores=cores,
        priority=job.get("priority", 0),
        category=dag.throttle(node),
        here=job.get("here", False),
        options={name: amount for name in ("memory", "gpus", "wall_time") if (amount := job.get(name))},
        **streams,
    )


def job_status(node: Node, job: Job, outcome: Outcome, starts: int, binding: Binding) -> int | None:
    """What DAGMan takes as the job's exit status, or None if the job is to run again."""
    if "noop" in job:
        return job["noop"]
    if "transfer" in job or outcome.status:
        (description := _description(job, binding)).unlink(missing_ok=True)
        if (held := description.with_suffix(".held")).exists():
            outcome.error = held.read_text()
            return REMOVED
    if outcome.cancelled or outcome.event or outcome.status is None or (outcome.status == 0 and not outcome.ok):
        return NOT_SUBMITTED if outcome.event in (None, "refused") and not outcome.cancelled else REMOVED
    if outcome.status == CHECKPOINTED and _restarts(node, job) and starts < MAX_STARTS:
        return None
    if "policy" not in job:
        return outcome.status
    facts = {
        "exitbysignal": outcome.status < 0,
        "exitsignal" if outcome.status < 0 else "exitcode": abs(outcome.status),
        **dict.fromkeys(("numjobstarts", "numjobcompletions", "numshadowstarts", "jobruncount", "numholds"), starts),
        # As a held job looks after a long time.
        "jobstatus": 5,
        "holdreasoncode": 3,
        "enteredcurrentstatus": 0,
        "currenttime": 2**31,
    }

    def says(name: str) -> bool | None:
        return holds(job["policy"].get(name, "undefined"), facts, Where(name))

    if says("on_exit_hold"):
        if says("periodic_release"):
            return None
        outcome.error = f"on_exit_hold applies after the exit status {outcome.status}, and nothing releases the job"
        return REMOVED
    return None if says("on_exit_remove") is False else outcome.status


def cluster_work(dag: Dag, node: Node, cluster: Cluster) -> Cases:
    """Several jobs of one node. The first that fails removes the others, and gives the node its status."""
    # The items differ from one submission to the next, so that a resume runs all jobs of a failed node, as DAGMan does.
    first = cluster.number * MAX_JOBS
    current: dict[int, Job] = {}

    def action(binding: Binding) -> Work:
        current[binding.parameters] = job = cluster.job(binding.parameters - first)
        return job_work(dag, node, job, binding)

    def route(binding: Binding, outcome: Outcome) -> Route:
        job, starts = current.pop(binding.parameters, None), binding.taken[0]
        status = job_status(node, job, outcome, starts, binding) if job else NOT_SUBMITTED
        return ("again", starts + 1) if status is None else ("failed" if status else "done", status)

    net = Net(node.name, {"ready": [1]}, failures={"failed": "ready"}, ends={"done"})
    net.verdict = lambda binding: next(iter(binding.tokens("failed")), 0)
    net.add(Transition("job", ["ready"], {"done": ["done"], "failed": ["failed"], "again": ["ready"]}, action, route))
    return Cases(net, range(first, first + cluster.size), eager=True)


def script_work(dag: Dag, node: Node, script: Script, macros: Mapping[str, object]) -> Command:
    """A macro counts only as a whole argument."""
    program, *arguments = (str(macros.get(word.upper(), word)) for word in script.words)
    argv = [str(node.folder / program), *arguments]
    part = "PRE" if script is node.pre else "POST"
    limit = (f"{part} scripts of {dag.path}", most) if (most := dag.max_scripts.get(part)) else (part, MAX_SCRIPTS)
    return Command(argv, cwd=str(node.folder), env=dag.environment, here=True, free=True, category=limit)


def script_status(node: Node, script: Script, outcome: Outcome, binding: Binding) -> int:
    status = outcome.status or (0 if outcome.ok else REMOVED)
    if script.debug and outcome.folder:
        name, streams = script.debug
        logs = [binding.run_folder / outcome.folder / log for log in ("stdout", "stderr")]
        with (node.folder / name).open("ab") as file:
            file.write(f"*** Node={node.name} Status={status} Cmd='{' '.join(script.words)}'\n".encode())
            file.writelines(log.read_bytes() for log in logs if streams in ("ALL", log.name.upper()) and log.exists())
    return status
