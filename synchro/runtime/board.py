"""Shared memory in which a few workers on the synchronizer's host confirm without being asked.

A worker's slot holds the number of batches that it has sent, or BUSY from before it stamps a report until that
report leaves. If the number is also the one received, the worker has nothing stamped that is still to come.
"""

import mmap
import os
import tempfile
from contextlib import ExitStack

BUSY = -1
MAX_WORKERS = 16
"""Every slot is read at every turn, which pays only for a few."""
MARGIN = 2000
"""Nanoseconds for a store on one core to show on another, many times over."""
_SLOT = 64  # a cache line
_MEMORY = "/dev/shm"


def create() -> int:
    """A descriptor to hand to the workers. The memory has no name, so it goes with them."""
    # conda's Python has no memfd_create.
    with tempfile.TemporaryFile(buffering=0, dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None) as file:
        file.write(bytes(MAX_WORKERS * _SLOT))
        return os.dup(file.fileno())


def slots(descriptor: int, stack: ExitStack) -> list[memoryview]:
    """One-element views, valid until `stack` is closed."""
    memory = stack.enter_context(memoryview(stack.enter_context(mmap.mmap(descriptor, MAX_WORKERS * _SLOT))))
    return [stack.enter_context(memory[start : start + 8].cast("q")) for start in range(0, len(memory), _SLOT)]


def unshared() -> memoryview:
    return memoryview(bytearray(8)).cast("q")
