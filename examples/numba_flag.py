"""Stops a compiled kernel, which no handler or cancel can interrupt, through `app.flag`.

Run it with `synchro run -n 2 numba_flag.py`.
"""

import numba

import synchro
from synchro.kernels import is_set
from synchro.predicates import any_of

NUMBER = 100_000_007 * 1_000_000_007

app = synchro.App(state={"found": False}, predicates=[any_of("found", signal="stop")])


# Without nogil, the thread that sets the flag could not run.
@numba.njit(nogil=True)
def find_factor(number, candidate, stride, stop):
    """Tries every `stride`-th candidate. Gives a factor, or 0 if it was stopped."""
    while not is_set(stop):
        if number % candidate == 0:
            return candidate
        candidate += stride
    return 0


def main(comm):
    factor = find_factor(NUMBER, 2 + comm.rank, comm.size, app.flag("stop"))
    app.report(found=factor > 0)
    factors = comm.gather(factor)
    if comm.rank == 0:
        factor = max(factors)
        print(f"{NUMBER} = {min(factor, NUMBER // factor)} * {max(factor, NUMBER // factor)}")


app.run(main)
