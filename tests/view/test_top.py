"""`synchro top`: its layout at any size, and the live view in a real terminal."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import SYNCHRO, until
from recorded import Made, at
from rich.cells import cell_len
from viewed import SEARCH, SHOWN, crowd, facts, hostile, runs, screen_of, search, solver, terminal, words

from synchro.core.events import SECOND, Confirmed, Depart, Join
from synchro.recording import writer
from synchro.view import screen

SAMPLES = Path(__file__).parents[1] / "recording"


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    return crowd(tmp_path_factory.mktemp("crowd"), rounds=1).path


def test_a_finished_program(tmp_path):
    lines = words(screen_of(solver(tmp_path)))
    assert lines[:2] == [
        "finished solver program, 3 ranks",
        "time 2.1 s step 20 reports 60 (28.6/s) signals 1 clock error none",
    ]
    assert "converged stop 1 900 ms 2 ms 3 ms all 9" in lines
    assert lines[-1] == "2 finished 20 9.52 at 2.1 s 2.86102e-06"


@pytest.mark.parametrize(("name", "title"), [("version-1", "sample program, 2 ranks"), ("version-1-hub", "hub hub")])
def test_the_stored_samples(name, title):
    assert words(screen_of(SAMPLES / f"{name}.rec"))[0].startswith(f"finished {title}")


def test_the_one_quiet_rank_of_a_thousand_is_first_on_a_small_screen(tmp_path):
    made = crowd(tmp_path, rounds=1)
    made.turn(
        60,
        *(made.burst(rank, np.array([59, 60]), x=1) for rank in range(1000) if rank != 777),
    )
    made.recorder.flush()
    lines = words(screen_of(made.path, 80, 23))
    assert any(line.startswith("o 1 quiet █ 999 running") for line in lines)
    assert "x 1 rank 0 1 1,000 rank 777" in lines
    heading = next(place for place, line in enumerate(lines) if line.startswith("rank state load"))
    assert lines[heading + 1].startswith("777 quiet")
    assert lines[-1].endswith("of 1,000")


def test_a_running_search_has_its_gap_and_the_load_of_each_rank(tmp_path):
    assert "best 80 bound 72 gap 10% nodes 10" in words(screen_of(search(tmp_path / "ended")))[1]
    made = Made(tmp_path, 3, SEARCH)
    made.report(1, 0, load=8.0)
    made.report(2, 1, load=2.0)
    made.report(3, 2, idle=True, resting=True)
    made.recorder.flush()
    assert [line.split()[:3] for line in words(screen_of(made.path))[-3:]] == [
        ["0", "busy", "━━━━━━━━"],
        ["1", "busy", "━━······"],
        ["2", "idle", "········"],
    ]


def test_a_hub_has_the_state_of_each_member(tmp_path):
    made = Made(tmp_path, ["east", "west", "north", "south"], {"x": 0})
    made.turn(1, Join(0), Join(1), Join(2))
    made.turn(2, Depart(1), Depart(2, failed=True))
    made.recorder.flush()
    states = dict(line.split()[:2] for line in words(screen_of(made.path))[-4:])
    assert states == {"east": "running", "west": "finished", "north": "failed", "south": "expected"}


def test_it_fits_every_terminal(thousand, tmp_path):
    for sheet in (runs(thousand)[0].sheet(), runs(hostile(tmp_path))[0].sheet()):
        for width in (1, 10, 40, 80, 300):
            for height in (0, 1, 5, 12, 24, 100):
                lines, _ = screen.lines(sheet, width, height, 10**6)
                assert len(lines) <= height
                assert all(cell_len(line.plain) <= width for line in lines)


def test_the_error_of_another_clock(tmp_path):
    made = Made(tmp_path, 2, {}, clocks=[0, 1])
    made.turn(1, Confirmed(1, 5 * SECOND, at(1) - 80_000, at(1)))
    assert facts(made.end())["clock error"] == "±40 µs"


def test_a_run_on_another_host_is_judged_by_its_file(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer.socket, "gethostname", lambda: "elsewhere")
        path = Made(tmp_path, 1, {}).path
    os.utime(path, (2**32, 2**32))
    assert runs(path)[0].status == "running"
    os.utime(path, (0, 0))
    assert runs(path)[0].status == "silent"


def test_users_text_reaches_no_terminal_as_a_command(mpi):
    output = mpi.command(*SYNCHRO, "top", hostile(mpi.folder)).finish().stdout
    assert "\x1b" not in output
    assert output.startswith(f" failed  {SHOWN}")
    assert SHOWN in output.splitlines()


def test_a_real_program_from_before_its_start_to_its_kill(mpi):
    (folder := mpi.folder / "record").mkdir()
    (mpi.folder / "count.py").write_text(
        "import time, synchro\n"
        "app = synchro.App({'n': 0}, synchro.predicates.all_of('n', 'go'), name='counter')\n"
        "app.run(lambda comm: (app.report(n=41 + comm.rank), app.wait('go'), time.sleep(600)))\n"
    )
    with terminal(folder) as top:
        top.shows("waiting for a run")
        job = mpi.command(*SYNCHRO, "run", "-n", 2, "--record", folder, "count.py")
        for text in ("running counter program, 2 ranks", "all_of go 1", " 42\n"):
            top.shows(text)
        assert not psutil.Process(top.pid).net_connections("all")
        job.kill()
        until(lambda: not job.processes())
        os.utime(folder / "run-00001.rec", (0, 0))
        top.shows("killed counter")
        top.shows("1 cut off")
        top.press("q")
    assert top.returncode == 0


def test_keys_and_a_folder_that_is_used_again(thousand, tmp_path):
    solver(tmp_path, "first")
    shutil.copy(thousand, tmp_path / "run-00002.rec")
    with terminal(tmp_path) as top:
        top.shows("ranks 1 to")
        top.press("\x1b[B\x1b[6~")
        top.shows("ranks 12 to")
        top.press("\x1b[D")
        top.shows("finished first")
        for file in tmp_path.iterdir():
            file.unlink()
        solver(tmp_path, "second")
        top.shows("finished second")
        top.send_signal(signal.SIGTERM)
    assert top.returncode == 128 + signal.SIGTERM
