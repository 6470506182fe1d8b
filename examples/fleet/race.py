"""Two programs race to find the best relaxation factor for a solver, and give up on poor ones: python race.py"""

from collections import Counter
from pathlib import Path

import synchro
from synchro.fleet import Race

fleet = synchro.Fleet(resources={"here": 2})
factors = [1.8, 1.9, 1.0, 1.7, 1.2, 1.95, 1.4, 1.6, 1.1, 1.5, 1.3, 1.99]
race = Race(fleet.hub, [{"factor": factor} for factor in factors], milestones=[60, 90], keep=0.5)


@race.on_end
def look_closer(entry):
    """The neighbours of each new leader join the race."""
    if entry is race.best:
        for factor in (round(entry.parameters["factor"] + change, 2) for change in (-0.01, 0.01)):
            if factor not in factors:
                factors.append(factor)
                race.add({"factor": factor})


for name in ("a", "b"):
    fleet.start(name, Path(__file__).with_name("relax.py"))
fleet.run()
print("the best factor is", race.winner().parameters["factor"], dict(Counter(entry.status for entry in race.entries)))
