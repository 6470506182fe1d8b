import os
from datetime import datetime

import pytest

from synchro.flow.planning import Needs, PlanningError, Resource
from synchro.flow.planning.resources import equal_resources, read_resources

CLEAN = """\
# Where we may compute
[laptop]

[cluster]
launcher = "slurm:queue=Long"
cores = 64
memory = "1.5 GiB"
software = ["gromacs", "cuda"]
speed = 2.5
cost = 0.04
bandwidth = "10 Gbit/s"
users = ["u1", "u2"]
reservation = "night"
start = 2030-01-31T08:00:00
environment = { OMP_NUM_THREADS = 4 }
"""


def read(tmp_path, content):
    (tmp_path / "r.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_resources(tmp_path / "r.toml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" = ", "\t=\t").replace("\n", " \n\n"),
        CLEAN.replace("cores", "Cores").replace("slurm", "SLURM").replace("cuda", "CUDA").replace(" GiB", "gib"),
        'title = "Our machines"\n' + CLEAN,
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == [
        Resource("laptop"),
        Resource(
            "cluster",
            launcher="slurm:queue=Long",
            cores=64,
            memory=1.5 * 2**30,
            software={"gromacs", "cuda"},
            speed=2.5,
            cost=0.04,
            bandwidth=1.25e9,
            users={"u1", "u2"},
            reservation="night",
            start=datetime(2030, 1, 31, 8),
            environment={"OMP_NUM_THREADS": "4"},
        ),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[a]\ncores = 1\n[b]\ncors = 2", 'line 4: resource "b" has the unknown key "cors"; did you mean "cores"'),
        ("[a]\ncores = 1\n[b]\n\ncores = 0", 'line 5: cores of resource "b" is 0; give a whole number'),
        ("[a]\ncores = true", "is True"),
        ('[a]\ncores = "2"', "1 or more, without quotes"),
        ("[a]\nstart = 0001-01-01T00:00:00", "a date and time"),
        ('[a]\nlauncher = "slrum"', 'line 2: .*did you mean "slurm"'),
        ('[local]\nlauncher = "slurm"', "is for this host"),
        ('[a]\nenvironment = { "A=B" = 1 }', 'a name without "="'),
        ('["a\\u0000"]', "cannot name a resource"),
        ("[a]\nspeed = nan", "a number above 0"),
        ("[a]\nmemory = 4096", 'with its unit, such as "16 GB"'),
        ('[a]\nbandwidth = "10 Gb/s"', '"10 Gbit/s"'),
        ('[a]\nstart = "tomorrow"', "a date and time without quotes"),
        ("[a]\nsoftware = [1]", "a list of names"),
        ("[a]\ncores = 1\nCores = 2", 'the key "cores" twice'),
        ('[a]\nreservation = "x"', 'line 2: .* needs launcher = "slurm"'),
        ("cores = 4", 'line 1: "cores" is no resource'),
        ('[[resource]]\nname = "a"', "a table of its own"),
        ("[resources.a]\ncores = 4", r"write \[a\]"),
        ("[a]\ncores = ", "is not TOML"),
        ("[a]\n[a]", "is not TOML: .*line 2"),
        ("a = " + "[" * 5000, "is not TOML"),
        ("", "needs 1 to 10,000 resources"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_named(tmp_path, content, message):
    with pytest.raises(PlanningError, match=f"r.toml.*{message}"):
        read(tmp_path, content)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), ("pipe", "regular file"), (".", "regular file")]:
        with pytest.raises(PlanningError, match=message):
            read_resources(tmp_path / name)


@pytest.mark.parametrize("count", [0, 10**9])
def test_too_few_or_too_many(count):
    with pytest.raises(PlanningError, match="give 1 to 10,000"):
        equal_resources(count)


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"memroy": "1 GB"}, '"memroy" is not a need; did you mean "memory"'),
        ({"memory": 4}, "memory is 4; give a size with its unit"),
        ({"reliability": 90}, "a share from 0 to 1"),
        ({"seconds": float("nan")}, "a number of seconds"),
        ({"together": True}, "a name in quotes"),
    ],
)
def test_a_bad_need(needs, message):
    with pytest.raises(PlanningError, match=message):
        Needs(**needs)
