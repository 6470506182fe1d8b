"""The shared memory that MPICH leaves behind, megabytes for each rank, when a job is killed or aborts."""

import contextlib
import os
import re
from collections.abc import Iterable


def mapped_by(pid: int) -> list[str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        return re.findall(r"(?m) (/dev/shm/mpich_\w+)$", maps.read())
    return []


def free(paths: Iterable[str]) -> None:
    """Processes that have them mapped keep their use."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)
