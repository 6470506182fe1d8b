"""Stops an iteration at the same step on every rank, with no reduction in the loop.

Run it with `synchro run -n 2 early_stop.py`.
"""

import math

import numpy as np

import synchro
from synchro.predicates import converged

app = synchro.App(state={"residual": math.inf}, predicates=[converged("residual", below=1e-12)])


@app.reports("residual")
def improve(roots, squares):
    """One step of Newton's method. What it returns is reported."""
    roots[:] = (roots + squares / roots) / 2
    return np.abs(roots * roots / squares - 1).max()


def main(comm):
    squares = np.arange(1.0, 1001.0)[comm.rank :: comm.size]
    roots, steps = np.ones_like(squares), 0
    while not app.safepoint("stop"):
        improve(roots, squares)
        steps += 1
    total, all_steps = comm.reduce(roots.sum()), comm.gather(steps)
    if comm.rank == 0:
        print(f"the square roots of 1 to 1000 add up to {total:.6f}; steps on each rank: {all_steps}")


app.run(main)
