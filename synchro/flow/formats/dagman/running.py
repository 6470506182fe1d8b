"""The work that runs a node's jobs and scripts, and what their ends mean."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synchro.flow.formats.dagman import sandbox
from synchro.flow.formats.dagman.dag import Dag, Node, Script
from synchro.flow.formats.dagman.expressions import holds
from synchro.flow.formats.dagman.jobs import Job
from synchro.flow.formats.source import Where
from synchro.flow.net import Binding, Net, Transition
from synchro.flow.work import Cases, Command, Outcome, Value, Work

# DAGMan's values of $RETURN for a job that has no exit status.
NOT_SUBMITTED, REMOVED, SKIPPED = -1001, -1002, -1004
MAX_SCRIPTS = 20
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _description(job: Job, binding: Binding) -> Path:
    return binding.run_folder.absolute() / "sandboxes" / f"{job['id']}.json"


def job_work(dag: Dag, node: Node, job: Job, binding: Binding) -> Work:
    if "noop" in job:
        return Value(None)
    folder, program = node.folder / job.get("folder", ""), node.folder / job["program"]
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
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
        if not (description := _description(job, binding)).exists():
            description.parent.mkdir(exist_ok=True)
            copied = unmarked or ("transfer" in job and not os.path.isabs(job["program"]))
            description.write_text(json.dumps({**job, "program": str(program), "copy_program": copied}))
        argv = [sys.executable, "-P", sandbox.__file__, str(description)]
    cores = job.get("cores", 1)
    return Command(
        argv,
        cwd=str(folder),
        env=dict.fromkeys(_THREADS, str(cores)) | dag.environment | job.get("environment", {}),
        cores=cores,
        timeout=job.get("seconds"),
        priority=job.get("priority", 0),
        category=dag.throttle(node),
        here=job.get("here", False),
        options={name: amount for name in ("memory", "gpus") if (amount := job.get(name))},
        **streams,
    )


def job_status(job: Job, outcome: Outcome, starts: int, binding: Binding) -> int | None:
    """What DAGMan takes as the job's exit status, or None if the job's own policy runs it again."""
    if "noop" in job:
        return job["noop"]
    description = _description(job, binding)
    if "transfer" in job or outcome.status:
        description.unlink(missing_ok=True)
        if (held := description.with_suffix(".held")).exists():
            outcome.error = held.read_text()
            return REMOVED
    if outcome.cancelled or outcome.event or outcome.status is None or (outcome.status == 0 and not outcome.ok):
        return REMOVED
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


def cluster_work(dag: Dag, node: Node, jobs: list[Job]) -> Cases:
    """Several jobs of one node. The first that fails removes the others, and gives the node its status."""

    def route(binding: Binding, outcome: Outcome) -> tuple[str, Any]:
        status = job_status(binding.parameters, outcome, binding.taken[0], binding)
        return ("again", binding.taken[0] + 1) if status is None else ("failed" if status else "done", status)

    net = Net(node.name, {"ready": [1]}, failures={"failed": "ready"}, ends={"done"})
    net.verdict = lambda binding: next(iter(binding.tokens("failed")), 0)
    net.add(
        Transition(
            "job",
            ["ready"],
            {"done": ["done"], "failed": ["failed"], "again": ["ready"]},
            lambda binding: job_work(dag, node, binding.parameters, binding),
            route,
        )
    )
    return Cases(net, jobs, eager=True)


def script_work(dag: Dag, node: Node, script: Script, macros: Mapping[str, object]) -> Command:
    """A macro counts only as a whole argument."""
    program, *arguments = (str(macros.get(word.upper(), word)) for word in script.words)
    argv = [str(node.folder / program), *arguments]
    return Command(
        argv, cwd=str(node.folder), env=dag.environment, here=True, free=True, category=("scripts", MAX_SCRIPTS)
    )


def script_status(node: Node, script: Script, outcome: Outcome, binding: Binding) -> int:
    status = outcome.status or (0 if outcome.ok else REMOVED)
    if script.debug and outcome.folder:
        name, streams = script.debug
        logs = [binding.run_folder / outcome.folder / log for log in ("stdout", "stderr")]
        with (node.folder / name).open("ab") as file:
            file.write(f"*** Node={node.name} Status={status} Cmd='{' '.join(script.words)}'\n".encode())
            file.writelines(log.read_bytes() for log in logs if streams in ("ALL", log.name.upper()) and log.exists())
    return status
