"""The examples, as a user runs them."""

import csv
import re
from pathlib import Path

from flows import attempts

from synchro.flow.reader import Run

EXAMPLES = Path(__file__).parents[2] / "examples" / "flows"


def example(project, name, *words):
    return project.flow("run", EXAMPLES / name, "--dir", "run", *words).finish().stdout


def test_the_adsorption_sweep(project, shared):
    for name in ("water", "ferrocene", "benzoyl_chloride"):
        (project.folder / f"{name}.cml").symlink_to(shared / "cml" / f"{name}.cml")
    with open(shared / "cml" / "answers.tsv") as file:
        formulas = {row["file"]: row["formula"] for row in csv.DictReader(file, delimiter="\t")}
    rows = [line.split("\t") for line in example(project, "adsorption.py", "--arg", project.folder).splitlines()]
    assert len(rows) == 9
    for number, (molecule, formula, site, level, *energy) in enumerate(rows):
        assert formula == formulas[f"{molecule}.cml"]
        assert (level == "stopped") == (site == "occupied") == (attempts(f"adsorb/{number}/cheap") == ["cancelled"])
        assert (level == "fine") == (project.states[f"adsorb/{number}/fine"] == "done")
        assert level == "stopped" or (level == "fine") == (float(*energy) < -0.15)
    assert {row[3] for row in rows} == {"stopped", "cheap", "fine"}


def test_time_out_compensate_and_restart(project):
    assert example(project, "timeout.py") == "through after 2 restarts\n"
    assert attempts("script") == ["cancelled", "cancelled", "done"]
    assert attempts("script/compensation/count") == ["done", "done"]


def test_the_second_stage_starts_while_the_first_runs(project):
    output = example(project, "stages.py", "--slots", 2)
    assert (
        float(re.fullmatch(r"fine began at a residual of (\S+)\ncoarse was stopped\nfine converged\n", output)[1])
        <= 1e-3
    )
    coarse, fine = (Run("run").activities[name].attempts[0] for name in ("coarse", "fine"))
    assert coarse.start < fine.start < coarse.end
