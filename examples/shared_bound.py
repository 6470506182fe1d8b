"""Finds the least number with a long Collatz path. A find on one rank cancels needless work on the others.

Run it with `synchro run -n 2 shared_bound.py`.
"""

import itertools
import math

import synchro
from synchro.predicates import best_value

LENGTH = 300
BLOCK = 5000

app = synchro.App(state={"best": math.inf}, predicates=[best_value("best", "min", signal="bound")])
bound = math.inf  # the least answer that any rank is known to have found
start = 0  # of the block that this rank is searching


@app.on("bound")
def tighten(value):
    global bound
    bound = min(bound, value)


def path_length(number):
    length = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        length += 1
    return length


# It never looks at the bound. The signal abandons it if the whole block lies above the new bound.
@app.cancellable("bound", when=lambda value: value < start)
def search(numbers):
    return next((number for number in numbers if path_length(number) >= LENGTH), None)


def main(comm):
    global start
    found = math.inf
    for start in itertools.count(1 + comm.rank * BLOCK, comm.size * BLOCK):
        if start > min(bound, found):
            break
        try:
            number = search(range(start, start + BLOCK))
        except synchro.Cancelled:
            continue
        if number is not None:
            found = number
            app.report(best=found)
    # A signal may still be on its way, so the answer comes from what the ranks found themselves.
    least = comm.reduce(found, op=min)
    if comm.rank == 0:
        print(f"{least} is the least number that takes {LENGTH} steps or more to reach 1")


app.run(main)
