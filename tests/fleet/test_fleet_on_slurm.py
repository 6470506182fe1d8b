"""A program moves between this machine and a real Slurm."""

import json
import sys
from pathlib import Path

import numpy as np
from jobs import DEADLINE, until

import synchro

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
