"""Runs every example in each way that a user can, and every Python block of the manual."""

import math
import re
import sys
from pathlib import Path

import pytest
from jobs import SYNCHRO, mpiexec

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def stopped_together(output):
    total, steps = re.fullmatch(r".* add up to (\S+); steps on each rank: \[(.*)\]\n", output).groups()
    return total == f"{sum(map(math.sqrt, range(1, 1001))):.6f}" and len(set(steps.split(", "))) == 1


CHECKS = {
    "early_stop.py": stopped_together,
    "shared_bound.py": lambda output: output.startswith("26623 is the least"),
    "numba_flag.py": lambda output: output.endswith("= 100000007 * 1000000007\n"),
    "own_predicate/estimate_pi.py": lambda output: abs(float(output.split()[-1]) - math.pi) < 0.005,
}
LAUNCHERS = {
    "synchro run": lambda: [*SYNCHRO, "run", "-n", 2],
    "mpiexec": lambda: [*mpiexec(4), sys.executable],
    "python": lambda: [sys.executable],
}


def test_every_example_has_a_check():
    """Those with several programs are run by the tests of their feature."""
    programs = [file for file in [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("own_*/*.py")] if ".run(" in file.read_text()]
    assert {file.relative_to(EXAMPLES).as_posix() for file in programs} == CHECKS.keys()


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("example", CHECKS)
def test_example(mpi, example, launcher):
    job = mpi.command(*LAUNCHERS[launcher](), EXAMPLES / example).finish()
    assert CHECKS[example](job.stdout), job.stdout
    assert "synchro:" not in job.stderr


def test_the_examples_own_tests(mpi):
    assert "3 passed" in mpi.command(*PYTEST, EXAMPLES / "own_predicate").finish().stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(mpi, page):
    """A block that starts with `# name.py` is saved under that name, for the later blocks to import."""
    for number, code in enumerate(BLOCK.findall(page.read_text()), 1):
        named = re.match(r"# (\w+\.py)\b", code)
        name = named[1] if named else f"block_{number}.py"
        (mpi.folder / name).write_text(code)
        mpi.command(*(PYTEST if name.startswith("test_") else LAUNCHERS["synchro run"]()), name).finish()


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
