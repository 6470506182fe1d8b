"""Pieces that the MPI test programs share."""

import ctypes
import time

import synchro

OVER_MPI = {"SYNCHRO_LINK": "mpi"}
"""As between hosts: no streams and no board."""


@synchro.predicate(on="observed")
def relay(state, control):
    """Signals what a rank reports in the field `order`: (name, data, to)."""
    seen = control.memory.setdefault("stamps", {})
    for member, stamp, order in zip(state.members, state.stamps, state["order"], strict=True):
        if order is not None and seen.get(member) != stamp and not state.finished[member]:
            seen[member] = stamp
            control.signal(*order, repeat=True)


def relaying(**terms):
    """An App whose ranks can have the synchronizer send signals."""
    app = synchro.App({"order": None}, [relay], **terms)
    app.order = lambda name, data=None, to=None: app.report(order=(name, data, to))
    return app


def spin_until(condition):
    """Busy in Python, and never calling synchro."""
    while not condition():
        pass


def hold_the_gil_until(path):
    """Blocks in native code with the GIL held, as f2py and Cython do, until the file exists."""
    script = f"touch {path}.held; until test -e {path}; do sleep 0.02; done"
    ctypes.PyDLL(None).system(script.encode())


def poll_until(condition):
    while not condition():
        time.sleep(0.002)
