"""How soon a running simulation stops, beside libEnsemble with its cancelling switched on.

python benchmarks/ensemble.py

Both sides run the same simulation, a loop of NumPy steps, in one process. Once it has run for a while, the steering
side reads the monotonic clock and orders a stop. The figure is the median time from then until the worker is out of
the simulation and free for the next one. Each side is measured in three rounds, in turn.

libEnsemble runs with `kill_canceled_sims`, local communications, no files, and a persistent generator that orders the
stop; the better of a generator on the manager and on a worker counts. It has two ways to stop a simulation:

- Its executor kills the simulation's process, which loses its state. The best polling delay counts.
- A simulation that is a Python function asks `manager_kill_received()` after each step, and keeps its state.

synchro's link is encrypted, and libEnsemble's is not.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from table import row, table, target

STOPS, ROUNDS = 15, 3
RUNS_FOR = 0.02
USUAL_DELAY = 0.1
SWEEPS = (1, 400)
"""In a short step and a long one."""


def step(grid, sweeps):
    for _ in range(sweeps):
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def pause(number):
    """Varies, so that stops come at all points of a step."""
    time.sleep(RUNS_FOR * (1 + number * 0.618 % 1))


def synchro_program(sweeps, aligned):
    import synchro
    from synchro.fleet import compete

    app, grid, ends = synchro.App({}), np.ones((100, 100)), []

    def simulate(lane):
        try:
            while True:
                lane.report(1, 0)
                step(grid, sweeps)
        finally:
            ends.append(time.monotonic())

    app.run(lambda comm: compete(app, comm, simulate, aligned))
    if app.is_worker:
        Path("ends.json").write_text(json.dumps(ends))  # all in one list, so the process has kept its state


def with_synchro(sweeps, aligned):
    import synchro
    from synchro.fleet import Race

    fleet, orders = synchro.Fleet(), []
    race = Race(fleet.hub, range(STOPS), milestones=[1])

    @race.on_milestone
    def stop(entry):
        pause(entry.number)
        orders.append(time.monotonic())
        race.stop(entry)

    fleet.start("simulation", __file__, "synchro_program", json.dumps([sweeps, aligned]))
    fleet.run(timeout=60)
    return [end - order for order, end in zip(orders, json.loads(Path("ends.json").read_text()), strict=True)]


def killed_program(sweeps, number):
    grid = np.ones((100, 100))
    Path(f"running-{number}").touch()
    while True:
        step(grid, sweeps)


def with_libensemble(sweeps, delay, on_manager):
    """With a `delay` it kills a process, and with None the simulation polls."""
    from libensemble import logger
    from libensemble.alloc_funcs.start_only_persistent import only_persistent_gens
    from libensemble.executors import Executor
    from libensemble.libE import libE
    from libensemble.message_numbers import EVAL_GEN_TAG, FINISHED_PERSISTENT_GEN_TAG
    from libensemble.tools.persistent_support import PersistentSupport

    def simulate(given, _, specs, info):
        executor, number = info["executor"], int(given["x"][0])
        if delay is None:
            grid = np.ones((100, 100))
            Path(f"running-{number}").touch()
            while not executor.manager_kill_received():
                step(grid, sweeps)
        else:
            task = executor.submit(app_name="simulation", app_args=f"killed_program [{sweeps},{number}]")
            executor.polling_loop(task, delay=delay, poll_manager=True)
        return np.array([(time.monotonic(),)], specs["out"])

    def generate(_, kept, specs, info):
        link, times = PersistentSupport(info, EVAL_GEN_TAG), []
        for number in range(STOPS):
            link.send(np.array([(number,)], specs["out"]))
            while not Path(f"running-{number}").exists():
                time.sleep(0.002)
            pause(number)
            order = time.monotonic()
            link.request_cancel_sim_ids([number])
            times.append(float(link.recv()[2]["end"][0]) - order)
        Path("times.json").write_text(json.dumps(times))
        return None, kept, FINISHED_PERSISTENT_GEN_TAG

    logger.set_level("ERROR")
    Executor().register_app(__file__, app_name="simulation", precedent=sys.executable)
    options = {"comms": "local", "nworkers": 1 if on_manager else 2, "gen_on_manager": on_manager}
    options |= {"kill_canceled_sims": True, "disable_log_files": True, "disable_resource_manager": True}
    libE(
        {"sim_f": simulate, "in": ["x"], "out": [("end", float)]},
        {"gen_f": generate, "persis_in": ["end"], "out": [("x", float)]},
        {"wallclock_max": 60},
        alloc_specs={"alloc_f": only_persistent_gens, "user": {"async_return": True, "active_recv_gen": True}},
        libE_specs=options | {"save_H_and_persis_on_abort": False},
    )
    return json.loads(Path("times.json").read_text())


def measure(side, *arguments):
    """In a process and a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, side.__name__, json.dumps(arguments)]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True, timeout=120)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    short, long = SWEEPS
    cases = [(with_synchro, sweeps, aligned) for sweeps in (short, long) for aligned in (False, True)]
    cases += [(with_libensemble, short, delay, where) for delay in (0, 1e-4, 1e-3) for where in (False, True)]
    cases += [(with_libensemble, sweeps, None, where) for sweeps in (short, long) for where in (False, True)]
    cases.append(usual := (with_libensemble, short, USUAL_DELAY, False))
    times = {case: [] for case in cases}
    for _ in range(ROUNDS):
        for case in cases:
            times[case] += measure(*case)
    medians = {case: 1000 * statistics.median(each) for case, each in times.items()}

    def peer(sweeps, kills):
        return min(
            ms
            for case, ms in medians.items()
            if case[:2] == (with_libensemble, sweeps) and (case[2] is not None) == kills
        )

    def show(what, sweeps, aligned, theirs, how, wanted=""):
        ours = medians[with_synchro, sweeps, aligned]
        verdict = wanted and target(wanted, theirs >= 20 * ours)
        row(what, f"{ours:.2f} ms", f"{theirs:.2f} ms, {how}", f"{theirs / ours:.1f}x", verdict)

    table("stopping a simulation", "synchro", "libEnsemble", "faster", "target")
    show("at once", short, False, medians[usual], "killing it, at its default polling delay")
    show("at once", short, False, peer(short, True), "killing it", "20x")
    for sweeps in (short, long):
        length = min(timeit.repeat(partial(step, np.ones((100, 100)), sweeps), number=1)) * 1000
        for aligned, what in ((False, "at once"), (True, "aligned")):
            show(
                f"{what}, steps of {length:.2f} ms",
                sweeps,
                aligned,
                peer(sweeps, False),
                "polling at each step",
                "" if aligned else "20x",
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
    else:
        main()
