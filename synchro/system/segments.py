"""What MPI leaves behind when a job is killed or aborts: megabytes of shared memory for each rank, and a folder."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping


def mapped_by(pid: int) -> list[str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        return re.findall(r"(?m) (/dev/shm/(?:mpich_|sm_segment|vader_segment)\S+)$", maps.read())
    return []


def opened_together(pid: int) -> list[str]:
    """Those that all ranks of a host open in one collective call, and never again. Open MPI opens its own later."""
    return [path for path in mapped_by(pid) if path.startswith("/dev/shm/mpich_")]


def folder_of(pid: int, environment: Mapping[str, str]) -> str:
    """That of Open MPI's launcher. While it is there, no later launcher with this process id can start."""
    return os.path.join(environment.get("TMPDIR") or "/tmp", f"ompi.{pid}")


def free(paths: Iterable[str]) -> None:
    """Processes that have them mapped keep their use."""
    for path in paths:
        with contextlib.suppress(OSError):
            (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
