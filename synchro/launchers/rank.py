"""What `synchro run` starts on each rank: Python, with the arguments in SYNCHRO_ARGUMENTS."""

import os
import runpy
import shlex
import sys
from importlib.util import find_spec

from synchro.system import failure

if __name__ == "__main__":
    sys.argv = shlex.split(os.environ.pop("SYNCHRO_ARGUMENTS"))
    try:
        if sys.argv[0] == "-m":
            del sys.argv[0]
            if not sys.argv[0].startswith("synchro."):  # a user's folder must not shadow what ours import
                sys.path.insert(0, os.getcwd())
            if not find_spec(sys.argv[0]):
                sys.exit(f"synchro: there is no module {sys.argv[0]}")
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        # Others may be waiting for this rank in an MPI call of the program's own, before any run.
        if error.code not in (None, 0) and "synchro.runtime.world" not in sys.modules and (world := failure.world()):
            failure.abort_in_turn(*failure.describe(error, f"rank {world.rank}"), world.rank)
        raise
