"""A Python process that has done its imports and runs no job itself. Each job is a fork of it.

Its last argument is the descriptor of its keeper's socket. An order is a job's arguments and own variables, with the
descriptors of its streams and working folder. The answers are pairs: `READY`; (pid, None) from a fork, before it runs
anything; and (pid, status) when one has ended.
"""

import atexit
import ctypes
import gc
import marshal
import os
import select
import signal
import socket
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

from synchro.launchers.processes import MARKS, reap

READY = (0, None)

_libc = ctypes.PyDLL(None)
_getenv, _exit = _libc.getenv, _libc.exit
_getenv.restype = ctypes.c_void_p


def _preload(name: str, file: str) -> None:
    package = name.rpartition(".")[0]  # the search would import it
    if (not package or package in sys.modules) and (found := find_spec(name)) and found.origin == file:
        import_module(name)


def _is_single_threaded() -> bool:
    """After a fork, for which a library such as OpenBLAS ends its threads."""
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _serve(line: socket.socket) -> tuple[bytes, list[int]]:
    """Returns only in a fork, with its order."""
    ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poll = select.poll()
    for descriptor in (line.fileno(), ended):
        poll.register(descriptor, select.POLLIN)
    gc.freeze()  # a fork's collector would otherwise copy every page
    line.send(marshal.dumps(READY))
    while True:
        for descriptor, _ in poll.poll():
            if descriptor == ended:
                os.read(ended, 4096)
                for end in reap():
                    line.send(marshal.dumps(end))
                continue
            order, descriptors, _, _ = socket.recv_fds(line, 1 << 18, 4)
            if not order:
                os._exit(0)
            if not os.fork():
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.close(ended)
                os.close(wake)
                return order, descriptors
            for each in descriptors:
                os.close(each)


def _become_job(line: socket.socket, order: bytes, descriptors: list[int]) -> None:
    os.setsid()
    sys.argv[1:], variables = marshal.loads(order)
    # Other processes see only the variables that this one began with, so the mark goes into the room left there.
    marks = variables[MARKS.encode()]
    assert len(marks) <= len(os.environb[MARKS.encode()])
    ctypes.memmove(_getenv(MARKS.encode()), marks, len(marks))
    for name, value in variables.items():
        os.environb[name] = value
    os.fchdir(descriptors[3])
    for number in range(3):
        os.dup2(descriptors[number], number)
    for descriptor in descriptors:
        os.close(descriptor)
    if random := sys.modules.get("numpy.random"):  # Python's own generator does this at every fork
        random.seed()
    line.send(marshal.dumps((os.getpid(), None)))  # it fails if the keeper has given up waiting for it
    line.close()


def _may_tidy_up(module: str) -> bool:
    """Compiled code, such as MPI's or HDF5's, has ways of its own to act when the interpreter ends."""
    if module in sys.stdlib_module_names:
        return module == "dbm"
    return str(getattr(sys.modules[module], "__dict__", {}).get("__file__")).endswith(".so")


def _leave_quickly(preloaded: int) -> None:
    """Taking the interpreter down costs more than a short job. Returns if the job has left a need for it."""
    if threading.active_count() == 1 and not any(map(_may_tidy_up, list(sys.modules)[preloaded:])):
        atexit._run_exitfuncs()
        gc.collect()
        if not any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):
            for stream in (sys.stdout, sys.stderr):
                if stream and not stream.closed:
                    stream.flush()
            _exit(0)  # C's, which empties the buffers of C and Fortran


def main(descriptor: int, module: str, *preload: str) -> None:
    """`preload` has the name of each module, and then its file."""
    program = import_module(module)
    for name, file in zip(preload[::2], preload[1::2], strict=True):
        _preload(name, file)
    if _is_single_threaded():
        line, modules, sys.argv[0] = socket.socket(fileno=descriptor), len(sys.modules), str(program.__file__)
        _become_job(line, *_serve(line))
        program.main()
        _leave_quickly(modules)


if __name__ == "__main__":
    main(int(sys.argv.pop()), *sys.argv[1:])
