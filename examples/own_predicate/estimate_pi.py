"""Samples until the predicate in accuracy.py has seen enough.

Run it with `synchro run -n 2 estimate_pi.py`.
"""

import accuracy
import numpy as np

import synchro

BATCH = 50_000

app = synchro.App(state={"hits": 0, "samples": 0}, predicates=[accuracy])


@app.cancellable("enough")
def sample(seed):
    random, hits, samples = np.random.default_rng(seed), 0, 0
    while True:
        x, y = random.random((2, BATCH))
        hits += np.count_nonzero(x * x + y * y < 1)
        samples += BATCH
        app.report(hits=hits, samples=samples)


def main(comm):
    try:
        sample(seed=comm.rank)
    except synchro.Cancelled as enough:
        if comm.rank == 0:
            print(f"pi is about {4 * enough.data:.4f}")


app.run(main)
