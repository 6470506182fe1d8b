"""Fleets on a real Slurm."""

import json
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import DEADLINE, until

import synchro
from synchro.fleet import FleetError
from synchro.flow.planning import Resource

COUNTING = Path(__file__).with_name("counting.py")
UPWARD = Path(__file__).parents[2] / "examples" / "fleet" / "upward.py"


def test_heat_moves_into_a_batch_job_after_one_that_slurm_refuses(slurm, mpi, monkeypatch):
    monkeypatch.chdir(mpi.folder)
    Path("resources.toml").write_text(
        '[laptop]\ncores = 1\n[cluster]\nlauncher = "slurm:poll=0.2"\ncores = 2\n'
        '[closed]\nlauncher = "slurm:poll=0.2,queue=nowhere"\n'
    )
    heat = ["-m", "synchro.apps.heat", "--rows", 50, "--tolerance", 1e-300]
    with synchro.Fleet({"step": 0}, resources="resources.toml") as fleet:
        files = ["--checkpoint", "plate", "--json"]
        program = fleet.start("heat", *heat, *files, on="laptop", checkpoint="plate", predicates=UPWARD)
        for resource, attempts in (("closed", 3), ("cluster", 4)):
            assert fleet.move("heat", resource, workers=2)
            fleet.run(lambda n=attempts: len(program.history) == n and program.status == "running", DEADLINE)
        assert slurm.queue()
    assert [place.resource for place in program.history] == ["laptop", "closed", "laptop", "cluster"]
    assert program.status == "checkpointed"
    third, fourth = (json.loads(Path(f"fleet/heat/{n}/stdout").read_text()) for n in (3, 4))
    assert fourth["step"] > fourth["first_step"] == third["step"]
    for name, resume in (("moved.npy", ["--checkpoint", "plate"]), ("plain.npy", [])):
        mpi.command(sys.executable, *heat, *resume, "--max-steps", fourth["step"] + 1, "--output", name).finish()
    np.testing.assert_array_equal(np.load("moved.npy"), np.load("plain.npy"))
    until(lambda: not slurm.queue())


def test_programs_on_a_pilot_have_a_core_for_their_synchronizer(slurm, mpi, monkeypatch):
    monkeypatch.chdir(mpi.folder)
    Path("quick.py").write_text("import synchro; synchro.App({}).run(lambda comm: None)")
    fleet = synchro.Fleet(resources=[Resource("pilot", launcher="pilot:poll=0.2", cores=2)])
    with pytest.raises(FleetError, match="needs 3 cores, with its synchronizer's"):
        fleet.start("wide", "quick.py", workers=2)
    with fleet:
        programs = [fleet.start(name, "quick.py") for name in "ab"]
        assert [program.status for program in programs] == ["starting", "waiting"]
        assert fleet.run(timeout=DEADLINE) == {"a": "finished", "b": "finished"}
    assert len(slurm.submitted()) == 1
    until(lambda: not slurm.queue())


@pytest.mark.parametrize("launcher", ["slurm", "pilot"])
def test_the_job_of_a_killed_fleet_has_ended_before_the_next_fleet_starts_it_elsewhere(slurm, mpi, launcher):
    def steer(resource):
        far = Resource("far", launcher=f"{launcher}:poll=0.2", cores=1, environment={"FAULT": "deaf"})
        with synchro.Fleet({"count": 0}, resources=[far, Resource("near", cores=1)]) as fleet:
            program = fleet.start("p", COUNTING, mpi=False, on=resource, grace=1)
            fleet.run(lambda: program.history and resource == "near")
            assert not psutil.pid_exists(int(Path("fleet/p/1/stdout").read_text().split()[1]))

    first, output = mpi.start(lambda: steer("far"), None), mpi.folder / "fleet/p/1/stdout"
    first.until(lambda: output.exists() and output.read_text())
    first.process.kill()
    mpi.run(lambda: steer("near"), None)
    until(lambda: not slurm.queue())
