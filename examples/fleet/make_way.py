"""A predicate of your own moves a simulation, and starts another on the resource that it left: python make_way.py"""

from pathlib import Path

import synchro


def heat(name, size, steps):
    plate = ["--rows", size, "--columns", size, "--max-steps", steps]
    return ["-m", "synchro.apps.heat", *plate, "--checkpoint", f"{name}.checkpoint", "--output", f"{name}.npy"]


@synchro.predicate(on="observed", latest=True, once=True)
def make_way(state, control):
    if state["step"].max() >= 10:
        control.fleet.move("fine", to="large", workers=2)
        control.fleet.start("coarse", *heat("coarse", 30, 300), on="small")  # it waits until "fine" has left


fleet = synchro.Fleet({"step": 0}, make_way, resources={"small": 1, "large": 2})
upward = Path(__file__).with_name("upward.py")
fleet.start("fine", *heat("fine", 600, 800), on="small", checkpoint="fine.checkpoint", predicates=[upward])
fleet.run()
for program in fleet.programs.values():
    print(program.name, "ran on", ", then on ".join(map(str, program.history)))
