"""Where do molecules stick to a surface? A sweep over molecules and sites, with hopeless runs stopped early.

synchro flow run adsorption.py --arg FOLDER      # a folder of CML files, by default this one
"""

import sys
from pathlib import Path

import surface

import synchro

REFINE_BELOW = -0.15  # eV

flow = synchro.Flow(state={"energy": 0.0, "sweeps": 0})


@synchro.predicate(on="observed")
def hopeless(state, control):
    """A molecule that is still pushed away after a few sweeps will not bind."""
    control.cancel(state.members[(state["sweeps"] >= 3) & (state["energy"] > 0) & ~state.finished])


def find(folder):
    files = sorted(Path(folder).glob("*.cml"))
    if not files:
        raise FileNotFoundError(f"{folder} has no CML files")
    return [surface.read_cml(file) for file in files]


def adsorb(flow, molecule, site):
    cheap = flow.call(surface.relax, molecule, site, name="cheap")
    fine = flow.call(surface.refine, molecule, cheap, when=cheap["energy"] < REFINE_BELOW, name="fine")
    best = flow.taken(fine, cheap)
    return {"molecule": molecule["name"], "formula": molecule["formula"], "site": site, "best": best[0]}


def tabulate(cases):
    for case in cases:
        outcome = "stopped" if case["best"] is None else "{level}\t{energy:.4f}".format(**case["best"])
        print(case["molecule"], case["formula"], case["site"], outcome, sep="\t")


flow.watch(predicates=hopeless)
molecules = flow.call(find, sys.argv[1] if sys.argv[1:] else ".", inline=True)
cases = flow.sweep(adsorb, {"molecule": molecules, "site": list(surface.SITES)})
flow.call(tabulate, cases, inline=True)
