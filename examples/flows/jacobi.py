"""Jacobi sweeps on a rod for each worker. It reports its residual upward: `jacobi.py POINTS TOLERANCE`."""

import math
import sys
import time

import numpy as np

import synchro

points, tolerance = int(sys.argv[1]), float(sys.argv[2])


@synchro.predicate(on="step")
def upward(state, control):
    control.report(residual=(residual := state["residual"].max()))
    if residual < tolerance:
        control.signal("stop", "converged")
    elif state.step >= 20_000:
        control.signal("stop", "gave up")


app = synchro.App(state={"residual": math.inf}, predicates=[upward])


def main(comm):
    rod = np.zeros(points)
    rod[0] = comm.rank + 1
    while not (signals := app.safepoint("stop")):
        for _ in range(10):
            change = (rod[:-2] + rod[2:]) / 2 - rod[1:-1]
            rod[1:-1] += change
        app.report(residual=abs(change).max())
        time.sleep(0.002)  # a real step takes longer
    if comm.rank == 0:
        print(signals["stop"] or "was stopped")


app.run(main)
