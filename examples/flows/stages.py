"""A second stage starts as soon as the first one's residual is small enough, while the first runs on.

synchro flow run stages.py
"""

import math

import synchro

flow = synchro.Flow(state={"residual": math.inf})


@synchro.predicate(on="observed", region=["coarse"], once=True)
def good_enough(state, control):
    if (residual := state["residual"].max()) < 1e-3:
        control.open("rough", float(residual))


@synchro.predicate(on="observed", once=True)
def superseded(state, control):
    if "fine" in state.members.tolist() and state["residual"].max() < 1e-3:
        control.signal("stop", to="coarse")


flow.watch(predicates=[good_enough, superseded])
coarse = flow.program(["jacobi.py", 20, 0], workers=2, slots=1, name="coarse")
rough = flow.gate("rough")
fine = flow.program(["jacobi.py", 40, 1e-5], workers=1, after=rough, name="fine")
flow.call(print, f"fine began at a residual of {rough:.1e}\ncoarse {coarse}\nfine {fine}", inline=True)
