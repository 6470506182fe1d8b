"""Draws random numbers until one is low enough, or it is told to stop. It knows nothing of hubs."""

import math
import random
import sys

import synchro
from synchro.predicates import best_value

enough = float(sys.argv[1]) if sys.argv[1:] else 0.0
app = synchro.App({"best": math.inf}, best_value("best", signal="bound"))
bound = math.inf


@app.on("bound")
def tighten(value):
    global bound
    bound = min(bound, value)


@app.cancellable("stop")
def main(comm):
    while bound > enough:
        if (value := random.random()) < bound:
            app.report(best=value)


app.run(main)
if app.is_worker:
    print(f"the least is {bound}\n", end="")
