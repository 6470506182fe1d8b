"""Checkpoints. A fixed tree's count of nodes comes out exact only if none is lost or saved twice."""

import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

SIZE = 30_000
WHOLE = ("optimal", 0, SIZE)
VERSION_1 = Path(__file__).with_name("version-1.checkpoint")


def searching(delay=0, path="saved", **options):
    def program():
        from search_problems import WORLD, Tree

        from synchro.search import solve

        def pace():
            if delay:
                Path(f"busy-{WORLD.rank}").touch()
                time.sleep(delay)

        tree = Tree(SIZE, pace)
        tree.fingerprint = lambda: SIZE  # the delay differs between runs
        result = solve(tree, checkpoint=path, **options)
        return result.status, result.value, result.nodes

    return program


def resume_all(mpi, paths, workers):
    programs = [searching(path=path) for path in paths]
    return mpi.run(lambda: [program() for program in programs], workers).values[0]


def saved_nodes(path):
    from synchro.storage import Format

    return next(Format("checkpoint", 1).records(path))[0][1]["nodes"] if path.exists() else 0


def test_signals_save_and_any_number_of_ranks_resumes(mpi):
    nodes = 0
    for number, target, workers in (
        (signal.SIGTERM, "launcher", 2),
        (signal.SIGTERM, 1, 3),
        (signal.SIGINT, "launcher", 2),
        (signal.SIGINT, 0, 1),
        (signal.SIGINT, 2, 2),
        (signal.SIGTERM, 0, None),
    ):
        marks = [mpi.folder / f"busy-{rank}" for rank in range(workers or 1)]
        for mark in marks:
            mark.unlink(missing_ok=True)
        before = (mpi.folder / "saved").stat().st_mtime_ns if nodes else None
        job = mpi.start(searching(0.01), workers)
        job.until(lambda: (mpi.folder / "saved").exists())
        job.until(lambda before=before: (mpi.folder / "saved").stat().st_mtime_ns != before)
        job.until(lambda marks=marks: all(mark.exists() for mark in marks))
        os.kill(job.process.pid if target == "launcher" else job.pid(target), number)
        # What a launcher makes of its own signal differs between libraries.
        job.finish(None if target == "launcher" else 75 if number == signal.SIGTERM else 0)
        if number == signal.SIGINT and target != "launcher":
            assert {value[0] for value in job.values} == {"interrupted"}
        earlier, nodes = nodes, saved_nodes(mpi.folder / "saved")
        assert earlier < nodes < SIZE, job.stderr
    assert mpi.run(searching(), 4).values == [WHOLE] * 5


def test_a_kill_at_any_moment_leaves_a_good_checkpoint(mpi):
    saved, partial, copies = mpi.folder / "saved", mpi.folder / "saved.partial", []
    for turn, (workers, strategy) in enumerate([(2, "depth"), (3, "best"), (2, "breadth"), (1, "depth")]):
        job = mpi.start(searching(0.003, strategy=strategy, checkpoint_every=0.002), workers)
        for _ in range(4):
            nodes = saved_nodes(saved)
            job.until(lambda nodes=nodes: saved_nodes(saved) > nodes)
            copies.append(shutil.copy(saved, mpi.folder / f"copy-{len(copies)}"))  # what a kill would leave
        if turn % 2:
            os.kill(job.pid(turn % workers), signal.SIGKILL)
            job.finish("failure")
        job.kill()
        partial.write_bytes(saved.read_bytes()[:40])  # as if it had been in the middle of writing
    assert resume_all(mpi, [*copies, saved], 2) == [WHOLE] * 17


def test_the_stored_first_version_opens(mpi):
    shutil.copy(VERSION_1, mpi.folder / "old")

    def program():
        from search_problems import Knapsack

        from synchro.search import solve

        problem = Knapsack(16, 7)
        problem.fingerprint = lambda: "sixteen items"
        held = solve(problem, checkpoint="old", node_limit=0)
        return held.nodes, solve(problem, checkpoint="old").value == problem.optimum()

    assert mpi.run(program).values[0] == (12, True)


def test_whole_records_of_the_wrong_shape_are_refused(tmp_path):
    from synchro.search import checkpoint_file
    from synchro.search.checkpoint_file import FILE
    from synchro.storage import StorageError, frame

    good, draw, refused = [record for record, _ in FILE.records(VERSION_1)], random.Random(0), 0

    def twisted(value):
        if isinstance(value, dict | list | tuple) and value and draw.random() < 0.85:
            if isinstance(value, dict):
                return value | {(key := draw.choice(list(value))): twisted(value[key])}
            place = draw.randrange(len(value))
            return type(value)([*value[:place], twisted(value[place]), *value[place + 1 :]])
        return draw.choice([None, 1, "x", b"x", [], {}, (), (1, 0), [1, 2], float("nan"), {1: 2}])

    for _ in range(500):
        records = list(good)
        records[place] = twisted(records[(place := draw.randrange(len(good)))])
        (tmp_path / "bad").write_bytes(b"".join([FILE.title, *(b"".join(frame(each)) for each in records)]))
        try:
            header, chunks = checkpoint_file.read(tmp_path / "bad", good[0][1]["identity"])
            assert all(bound == bound + 0 for bound in [header.floor, *(each[0] for chunk in chunks for each in chunk)])
        except StorageError:
            refused += 1
    assert refused > 250


def test_bad_checkpoints_are_refused_and_left_alone(mpi):
    def program():
        from dataclasses import astuple
        from fractions import Fraction

        from search_cases import Span, SpanTree
        from search_problems import Knapsack, Tree

        from synchro.search import solve
        from synchro.storage import EncodeError, StorageError

        def refused(problem, data, text):
            Path("bad").write_bytes(data)
            with pytest.raises(StorageError, match=text):
                solve(problem, checkpoint="bad")
            assert Path("bad").read_bytes() == data

        tree = Tree(500)
        tree.shape = Span(1, 2)
        solve(tree, checkpoint="good", node_limit=20)
        good = Path("good").read_bytes()
        for size in range(0, len(good), len(good) // 12):
            refused(tree, good[:size], "cut short|not a synchro checkpoint")
        refused(tree, good[:-1], "cut short")
        for place in range(25, len(good), len(good) // 12):
            refused(tree, good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :], "damaged")
        refused(tree, good.replace(b"checkpoint 1", b"checkpoint 2", 1), "version 2.*upgrade")
        refused(Knapsack(), good, "another problem")
        tree.shape = Span(1, 3)
        refused(tree, good, "another problem: the attribute shape differs")
        tree.shape = Span(1, 2)
        assert solve(tree, checkpoint="good").nodes == 500  # though the search has changed `tree.visited`

        thirds = Knapsack(offset=Fraction(1, 3), kind=Fraction)
        solve(thirds, checkpoint="thirds", node_limit=40)
        assert solve(thirds, checkpoint="thirds").value == thirds.optimum()

        with pytest.raises(EncodeError, match=r"define Problem\.encode and decode"):
            solve(SpanTree(500), checkpoint="spans")
        spans = SpanTree(500)
        spans.encode, spans.decode = astuple, lambda data: Span(*data)
        solve(spans, checkpoint="spans", node_limit=400)
        result = solve(spans, checkpoint="spans")
        assert (result.nodes, result.solution.first) == (500, 333)

    mpi.run(program, workers=None)
    assert mpi.run(searching(path="good"), status="failure").stderr.count("checkpoint of another problem") == 1
