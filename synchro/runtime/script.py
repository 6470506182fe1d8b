"""Makes a `main` of the rest of a script that was written for COMM_WORLD."""

import __future__

import ast
import linecache
from collections.abc import Callable
from types import FrameType

from mpi4py import MPI

from synchro.core.errors import SynchroError
from synchro.runtime import sizes
from synchro.runtime.world import WORLD


def rest_of(frame: FrameType) -> Callable[[MPI.Intracomm], None]:
    """The statements after the one that `frame` is at."""
    file, names = frame.f_code.co_filename, frame.f_globals
    tree = ast.parse("".join(linecache.getlines(file)), file)
    here = [each for each in tree.body if each.lineno <= frame.f_lineno <= (each.end_lineno or 0)]
    if names.get("__name__") != "__main__" or len(here) != 1 or not isinstance(here[0], ast.Expr):
        raise SynchroError("run_rest() must stand alone on an unindented line of the script; elsewhere use run(main)")
    del tree.body[: tree.body.index(here[0]) + 1]
    code = compile(tree, file, "exec", frame.f_code.co_flags & __future__.annotations.compiler_flag, dont_inherit=True)

    def main(comm: MPI.Intracomm) -> None:
        if comm.rank == 0:
            sizes.check_code(code, names)
        names.update({name: comm for name, value in names.items() if value is WORLD})
        module = vars(MPI)
        earlier = {name: module[name] for name in ("COMM_WORLD", "Finalize")}
        module.update(COMM_WORLD=comm, Finalize=lambda: None)  # mpi4py finalizes at exit
        try:
            exec(code, names)
        finally:
            module.update(earlier)

    return main
