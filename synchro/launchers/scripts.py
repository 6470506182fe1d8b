"""Says what is wrong with a script's first line. The system's own words for that point at the script itself."""

import contextlib
import errno
import os
import re

from synchro.launchers.job import LaunchError, StrPath

_WINDOWS = "it has Windows line ends; save it with Unix ones"


def why_not(program: StrPath, error: OSError) -> str:
    """For one that could not be started."""
    if error.errno in (errno.ENOENT, errno.ENOEXEC) and (first := _first_line(program, None)):
        if first.startswith("#!") and first.endswith("\r\n"):
            return _WINDOWS
        if first.startswith("#!"):
            return f'its first line, "{first.strip()}", names no program that can run'
        if not first.startswith("\x7fELF"):
            return 'a script must begin with a line such as "#!/bin/sh", with no byte-order mark before it'
    return str(error.strerror)


def check_line_ends(program: StrPath, search: str | None) -> None:
    """For one that has failed: it may have been env, mpiexec or srun that did not find its interpreter."""
    if re.fullmatch(r"#!\s*(\S*/env\s+)?\S+\r\n", _first_line(program, search)):
        raise LaunchError(f"cannot start {program}: {_WINDOWS}")


def _first_line(program: StrPath, search: str | None) -> str:
    import shutil

    with contextlib.suppress(OSError), open(shutil.which(os.fspath(program), path=search) or "", "rb") as file:
        return file.readline(200).decode(errors="replace")
    return ""
