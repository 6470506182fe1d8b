"""Turns the options of `run`, `solve` and `doctor` into a job."""

import argparse

from synchro.launchers import Job, mpiexec, program

launcher = mpiexec.launcher


def job(options: argparse.Namespace, *arguments: str) -> Job:
    """Runs Python with `arguments` as `options` ask. It is for `supervise`, which writes no logs."""
    return program(
        *arguments,
        workers=options.n or mpiexec.default_workers(),
        folder=".",
        predicates=getattr(options, "predicates", []),
        record=getattr(options, "record", None),
    )
