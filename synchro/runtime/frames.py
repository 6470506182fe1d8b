"""Judges from the main thread's stack whether a handler may run there, and a cancel be raised."""

import dis
import os
import sys
import sysconfig
from functools import cache
from types import CodeType, FrameType

_USER, _OURS, _LOCKING, _FRAGILE = range(4)
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_STDLIB = sysconfig.get_path("stdlib")
_OUR_FOLDERS = tuple(os.path.join(_PACKAGE, name, "") for name in ("core", "runtime", "system"))
_LOCKING_MODULES = tuple(os.path.join(_STDLIB, name) for name in ("threading.py", "queue.py", "subprocess.py"))
_FRAGILE_MODULES = tuple(
    os.path.join(_STDLIB, name) for name in ("logging/", "importlib/", "weakref.py", "_weakrefset.py")
)
_FRAGILE_PACKAGES = ("/numba/core/", "/llvmlite/", "/mpi4py/util/")  # a compiler's locks; MPI calls
_FRAGILE_FUNCTIONS = frozenset({"__del__", "__enter__", "__exit__"})

# Our frames that only stand between two of the user's, and the one beyond which the stack does not matter.
_WRAPPERS = frozenset({"reporting", "cancelling"})
_BOUNDARY = "_call_main"

# C code runs signal handlers in the middle of these. An exception there loses text written earlier.
_WRITERS = frozenset({"print", "write", "writelines", "writerow", "writerows", "flush", "close", "dump"})

GENERATED = "<synchro>"
_writing: dict[int, tuple[CodeType, frozenset[int]]] = {}


@cache
def _origin(filename: str) -> int:
    if filename == GENERATED or filename.startswith(_OUR_FOLDERS):
        return _OURS
    if filename in _LOCKING_MODULES:
        return _LOCKING
    if filename.startswith(("<frozen importlib", "<frozen zipimport", *_FRAGILE_MODULES)):
        return _FRAGILE
    return _FRAGILE if any(package in filename for package in _FRAGILE_PACKAGES) else _USER


def is_ours(frame: FrameType | None) -> bool:
    return frame is not None and _origin(frame.f_code.co_filename) == _OURS


def interruptible(frame: FrameType | None) -> bool:
    """`frame` is the one that the signal interrupted."""
    if frame is None or is_ours(frame) or _is_writing(frame):
        return False
    locking = parked = False
    while frame:
        code = frame.f_code
        origin = _origin(code.co_filename)
        if origin == _OURS:
            if code.co_name == _BOUNDARY:
                break
            if code.co_name not in _WRAPPERS:
                return False
        elif origin == _FRAGILE or code.co_name in _FRAGILE_FUNCTIONS:
            return False
        elif origin == _LOCKING:
            locking, parked = True, parked or _is_parked(frame)
        frame = frame.f_back
    return (parked or not locking) and not _is_printing()


def _is_parked(frame: FrameType) -> bool:
    """Whether it only sleeps there, with no lock held and nothing half made. It may be waiting for a handler."""
    code = frame.f_code
    if code.co_qualname == "Condition.wait":
        return "gotit" in frame.f_locals and frame.f_lasti in _calls(code, frozenset({"acquire"}))
    return code.co_qualname in ("Thread.join", "Popen.wait", "Popen.communicate")


def _is_writing(frame: FrameType) -> bool:
    code = frame.f_code
    if (known := _writing.get(id(code))) is None:
        if len(_writing) > 10_000:
            _writing.clear()
        # The entry holds the code object, so that its id is not used again.
        known = _writing[id(code)] = (code, _calls(code, _WRITERS))
    return frame.f_lasti in known[1]


def _calls(code: CodeType, names: frozenset[str]) -> frozenset[int]:
    """The offsets of the calls on lines that mention one of `names`."""
    if names.isdisjoint(code.co_names):
        return frozenset()
    steps = [(each, each.positions and each.positions.lineno) for each in dis.get_instructions(code)]
    lines = {line for each, line in steps if each.opcode in dis.hasname and each.argval in names}
    ends = [each.offset for each, _ in steps[1:]] + [len(code.co_code)]
    return frozenset(
        offset
        for (each, line), end in zip(steps, ends, strict=True)
        if line in lines and "CALL" in each.opname
        for offset in range(each.offset, end, 2)
    )


def _is_printing() -> bool:
    """Catches writes to the standard streams under any other name."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.buffer.write(b"")
        except RuntimeError:
            return True
        except (AttributeError, ValueError, OSError):
            pass
    return False
