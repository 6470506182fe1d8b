"""Launchers by name, descriptions of jobs, inherited variables, and the schedulers that only a mock stands for."""

import random
import sys

import pytest
from launching import HOLD, ends, run, states, up

from synchro.launchers import Job, LaunchError, check, create, environment
from synchro.launchers.naming import _parse


def test_settings_are_read_as_people_write_them():
    text = " Pilot : Cores = 8, queue=a,b ,wall-time=1-01:00:30,\tidle=2M,slurm.qos=High,slurm.exclusive=,\r\n"
    options = {"qos": "High", "exclusive": ""}
    settings = {"cores": 8, "queue": "a,b", "wall_time": 90030, "idle": 120, "scheduler": "slurm", "options": options}
    assert _parse(text) == ("pilot", settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slrum", 'did you mean "slurm"'),
        ("slurm:partition=a", 'did you mean "queue"'),
        ("slurm:debug", 'no setting "debug"'),
        ("slurm:queue=a,queue=b", '"queue" twice'),
        ("slurm:wall_time=10:00", "such as 90s"),
        ("slurm:poll=0", "above 0"),
        ("slurm:pbs.l=x", 'no setting "pbs.l"'),
        ("local:cores=2", 'no setting "cores"'),
        ("pilot:cores=0", "1 or more"),
        ("pilot:scheduler=sge", 'no scheduler "sge"'),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(LaunchError, match=message):
        check(text)


def test_any_text_is_read_or_refused():
    words = [*"::,,==.- \0é²", "slurm", "pilot", "cores", "queue", "wall_time", "scheduler", "1", "00", "9" * 400, "h"]
    chance, read = random.Random(1), 0
    for _ in range(3000):
        try:
            check(chance.choice(["slurm:", "pilot:cores=", "pbs:poll=", ""]) + "".join(chance.choices(words, k=3)))
            read += 1
        except LaunchError:
            pass
    assert 0 < read < 3000


@pytest.mark.parametrize(
    ("text", "message"), [("slurm", 'no "sbatch"'), ("pilot", "needs a size"), ("steps", "inside a Slurm allocation")]
)
def test_a_launcher_that_cannot_work_here_says_so_at_once(monkeypatch, text, message):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_CPUS_PER_NODE", raising=False)
    with pytest.raises(LaunchError, match=message):
        create(text)


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "ls -l"},
        {"command": ["a", 1]},
        {"ranks": 0},
        {"wall_time": float("nan")},
        {"env": {"N": 1}},
        {"queue": 7},
        {"stdout": 5},
        {"stage_in": ["ab"]},
    ],
)
def test_a_job_that_cannot_work_is_refused_when_it_is_made(fields):
    with pytest.raises(LaunchError):
        Job(**{"command": ["true"], "folder": "x", **fields})


def test_a_child_inherits_tuning_and_no_identity():
    tuning = ["OMPI_MCA_btl", "PMIX_MCA_gds", "MPIR_CVAR_NOLOCAL", "SLURM_CONF", "SLURM_MPI_TYPE", "SYNCHRO_HUB"]
    allocation = ["SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_MEM_PER_NODE", "SLURM_JOB_NODELIST"]
    rank = ["PMI_RANK", "PMI_FD", "PMIX_NAMESPACE", "OMPI_COMM_WORLD_SIZE", "OMPI_MCA_ess", "SLURM_CPU_BIND_LIST"]
    inherited = dict.fromkeys(tuning + allocation + rank, "1")
    assert [name for name in inherited if name in environment.for_jobs(inherited)] == tuning + allocation
    assert list(environment.for_submission(inherited)) == tuning


MOCKS = {
    "pbs": ("qsub", "echo 7.server", "qstat", '{"Jobs": {"7.server": {"job_state": "R"}}}', "#PBS -l walltime=1:30:0"),
    "lsf": (
        "bsub",
        "echo 'Job <7> is submitted'",
        "bjobs",
        '{"RECORDS": [{"JOBID": "7", "STAT": "?"}]}',
        "#BSUB -W 1:30",
    ),
}


@pytest.mark.parametrize("scheduler", MOCKS)
def test_other_schedulers_get_a_script_that_runs_the_job(bench, monkeypatch, scheduler):
    submit, receipt, ask, answer, directive = MOCKS[scheduler]
    bench.command(submit, f'cp "$1" {bench.folder}/sent; bash "$1" >/dev/null 2>&1 & {receipt}', monkeypatch)
    bench.command(ask, f"echo '{answer}'", monkeypatch)
    launcher, job = bench.launcher(f"{scheduler}:queue=long,wall_time=90m,poll=0.1"), bench.shell(HOLD)
    launcher.start(job)
    up(job)
    launcher.cancel(job)
    assert states(ends(launcher, job)) == ["cancelled"]
    assert directive in (bench.folder / "sent").read_text().splitlines()
    assert "cannot hold" in run(launcher, bench.job("true", account="$(touch hacked)"))[0].reason


def test_a_scheduler_that_psij_cannot_load_is_named(bench, monkeypatch):
    bench.command("flux", "", monkeypatch)
    (bench.folder / "flux.py").write_text("raise ImportError('no bindings')")
    monkeypatch.setenv("PYTHONPATH", str(bench.folder))
    launcher = bench.launcher("flux", survive=True)
    with pytest.raises(LaunchError, match=r"(?i)flux"):
        run(launcher, bench.job(sys.executable))
