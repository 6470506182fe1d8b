"""The ready-made policy moves a simulation to a larger resource, and gives it more ranks: python migrate.py"""

from pathlib import Path

import synchro
from synchro.fleet import migration

STEPS = 800

# The run is short, so the policy measures briefly and counts a move as free. Its defaults suit runs of hours.
policy = migration("step", total=STEPS, window=0.05, cost=0)
fleet = synchro.Fleet({"step": 0}, policy, resources={"small": 1, "large": 2})
heat = fleet.start(
    "heat",
    *["-m", "synchro.apps.heat", "--rows", 600, "--columns", 600, "--max-steps", STEPS],
    *["--checkpoint", "plate.checkpoint", "--output", "plate.npy"],
    on="small",
    max_workers=2,
    checkpoint="plate.checkpoint",
    predicates=[Path(__file__).with_name("upward.py")],
)
fleet.run()
print("heat ran on", ", then on ".join(map(str, heat.history)))
