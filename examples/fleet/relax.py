"""A program for race.py. It builds a problem once, and then solves it with one relaxation factor after another."""

import numpy as np

import synchro
from synchro.fleet import compete

SIZE, SWEEPS = 48, 120
app = synchro.App({})


def main(comm):
    # This stands for the mesh or the matrices that take long to make. No stop loses them.
    source = np.random.default_rng(1).random((SIZE, SIZE))
    red = np.indices(source.shape).sum(axis=0) % 2 == 0

    def simulate(lane):
        grid = np.zeros((SIZE + 2, SIZE + 2))
        inner = grid[1:-1, 1:-1]
        for sweep in range(1, SWEEPS + 1):
            for colour in (red, ~red):
                error = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:] + source) / 4 - inner
                inner[colour] += lane.parameters["factor"] * error[colour]
            lane.report(sweep, np.abs(error).max())
        return float(inner.max())

    compete(app, comm, simulate)


app.run(main)
