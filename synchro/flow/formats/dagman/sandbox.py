"""Runs one job the way HTCondor's file transfer does. It is a script, started where the job runs.

Its working folder is the job's initial one. Its argument is a file that describes the job, beside the sandbox.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from synchro.launchers.job import LaunchError
from synchro.launchers.staging import copy, sync
from synchro.system.failure import CHECKPOINTED


def _name(path: str, keep_paths: bool) -> str:
    """What a file is called on the other side. A folder that ends in "/" stands for its contents."""
    if "://" in path:
        return os.path.basename(path.partition("?")[0])
    if keep_paths and not os.path.isabs(path) and ".." not in Path(path).parts:
        return os.path.normpath(path)
    return os.path.basename(path)


def _stamps(folder: Path) -> dict[str, list[int]]:
    return {file.name: [file.stat().st_mtime_ns, file.stat().st_size] for file in folder.iterdir() if file.is_file()}


def _deliver(scratch: Path, transfer: dict[str, Any], before: dict[str, list[int]]) -> list[str]:
    """Returns the outputs that are missing, having delivered all others."""
    names, missing, written = transfer["outputs"], [], []
    if names is None:
        names = [name for name, stamp in _stamps(scratch).items() if before.get(name) != stamp]
    for name in names:
        arrives, remaps = _name(name, transfer["keep_paths"]), transfer["remaps"]
        target = remaps.get(os.path.normpath(name)) or remaps.get(arrives) or arrives or "."
        if not (scratch / name).exists():
            missing.append(name)
        elif target != os.devnull:
            written += copy(str(scratch / name), target + (arrives if target.endswith("/") else ""))
    sync(written)  # the sandbox is about to go, and the journal to count the job as done
    return missing


def _fill(scratch: Path, job: dict[str, Any]) -> dict[str, list[int]]:
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    if transfer := job.get("transfer"):
        for path in [*transfer["inputs"], *{job.get("input", os.devnull)} - {os.devnull}]:
            copy(path, str(scratch / _name(path, transfer["keep_paths"])))
    if job["copy_program"]:
        copy(job["program"], str(program := scratch / os.path.basename(job["program"])))
        program.chmod(0o755)
    return _stamps(scratch)


def _run(scratch: Path, job: dict[str, Any]) -> int:
    # After a checkpoint the job goes on in the same sandbox, and this file remembers what its inputs were.
    kept, transfer = scratch.with_name(scratch.name + ".kept"), job.get("transfer")
    before = json.loads(kept.read_text()) if kept.exists() else _fill(scratch, job)
    program = scratch / os.path.basename(job["program"]) if job["copy_program"] else job["program"]
    folder = scratch if transfer else Path.cwd()
    environment = os.environ | {"_CONDOR_SCRATCH_DIR": str(scratch), "PWD": str(folder)}
    stopping: list[int] = []
    # The job gets the same signal, and may use its time of grace.
    signal.signal(signal.SIGTERM, lambda number, _: stopping.append(-number))
    while True:
        status = subprocess.call([program, *job.get("arguments", ())], cwd=folder, env=environment)
        if stopping or status != job.get("checkpoint"):
            break
    if job["restarts"] and status in (CHECKPOINTED, job.get("checkpoint")):
        kept.write_text(json.dumps(before))
        return CHECKPOINTED
    if stopping:  # its outputs stay here, so this is no success
        return status or stopping[0]
    kept.unlink(missing_ok=True)
    if transfer and transfer["only_on"] in (None, status):
        missing = _deliver(scratch, transfer, before)
        if missing and status == 0:
            raise OSError(f'the job did not write "{missing[0]}", which transfer_output_files names')
    if status == 0:
        shutil.rmtree(scratch, ignore_errors=True)
    return status


def main(description: Path) -> None:
    try:
        status = _run(description.with_suffix(""), json.loads(description.read_text()))
    except (OSError, LaunchError) as error:
        # Any exit status could be the job's own, so the cause goes by a file.
        description.with_suffix(".held").write_text(str(error))
        sys.exit(f"synchro: {error}")
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
