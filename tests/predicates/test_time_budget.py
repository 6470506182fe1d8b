"""The time budget, on simulated time, with a stand-in for Slurm."""

import math
import os
import time

import pytest

from synchro.predicates import time_budget
from synchro.predicates.budget import slurm_time_left
from synchro.testing import Signal, Trial


@pytest.fixture(autouse=True)
def squeue(monkeypatch, tmp_path):
    """Starts outside Slurm. Calling it enters job 42, whose squeue runs the given shell code."""
    for name in ("SLURM_JOB_ID", "SLURM_JOB_END_TIME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))

    def enter(code):
        monkeypatch.setenv("SLURM_JOB_ID", "42")
        if code:
            check = '[ "$*" = "--noheader --jobs=42 --format=%A %L" ] || exit 9'
            (tmp_path / "squeue").write_text(f"#!/bin/sh\n{check}\n{code}\n")
            (tmp_path / "squeue").chmod(0o755)

    return enter


def assert_signals_at(predicate, seconds):
    trial = Trial(2, {}, predicate)
    assert trial.sleep(seconds - 0.3) == []
    assert trial.sleep(0.6) == [Signal("checkpoint", None, (0, 1))]
    assert trial.sleep(100) == []


@pytest.mark.parametrize(("seconds", "margin", "due"), [(100, None, 90), (4000, None, 3700), (100, 30, 70)])
def test_the_margin(seconds, margin, due):
    assert_signals_at(time_budget(seconds, margin), due)


def test_without_a_limit_it_never_signals():
    assert Trial(1, {}, time_budget()).sleep(1000) == []


@pytest.mark.parametrize(("seconds", "due"), [(None, 90), (500, 90), (50, 40)])
def test_the_earlier_limit_counts(monkeypatch, seconds, due):
    monkeypatch.setattr(time, "time", lambda: 1_000_000.25)  # read at the first tick, after 0.25 s
    monkeypatch.setenv("SLURM_JOB_END_TIME", "1000100")
    assert_signals_at(time_budget(seconds, margin=10), due)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0:07", 7), ("59:30", 3570), ("2:03:04", 7384), ("12-00:00:01", 1036801), ("UNLIMITED", math.inf)],
)
def test_squeue_s_formats(squeue, capsys, text, seconds):
    squeue(f"echo '42 {text}'")
    assert slurm_time_left() == seconds
    assert capsys.readouterr().err == ""


def test_a_task_of_a_job_array_reads_its_own_line_whatever_the_user_s_filters(squeue, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    squeue('[ -n "$SQUEUE_PARTITION" ] || printf "43 0:05\\n42 1:00\\n44 9:00\\n"')
    assert slurm_time_left() == 60


@pytest.mark.parametrize("end", ["", "0", "N/A", "1000"])
def test_an_end_time_that_is_unusable_or_past_is_checked(squeue, monkeypatch, end):
    monkeypatch.setenv("SLURM_JOB_END_TIME", end)
    squeue("echo '42 1:00'")
    assert slurm_time_left() == 60


@pytest.mark.parametrize("code", [None, "echo 'no controller' >&2; exit 1", "echo 42 NOT_SET", "echo 42 INVALID"])
def test_an_unknown_limit_is_said_once_and_the_seconds_still_hold(squeue, capsys, code):
    squeue(code)
    assert_signals_at(time_budget(100), 90)
    [line] = capsys.readouterr().err.splitlines()
    assert "cannot read the job's limit" in line
