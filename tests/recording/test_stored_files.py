"""A stored recording opens for ever, whole or cut, and damage is an error of one line."""

from itertools import accumulate
from pathlib import Path

import pytest
from jobs import SYNCHRO

import synchro
from synchro import predicates as ready
from synchro import recording
from synchro.recording.format import FILE
from synchro.storage import StorageError, frame, replacing

SAMPLE = Path(__file__).with_name("version-1.rec")
DATA = SAMPLE.read_bytes()


@pytest.fixture
def stored(tmp_path):
    def store(data, name="run-00001.rec"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return store


def test_version_1():
    run = recording.read(SAMPLE)
    assert (run.name, run.members, run.complete) == ("sample", 2, True)
    for rank in range(2):
        mine = {field: run.reports[field][run.reports.member == rank].tolist() for field in run.fields}
        assert mine == {
            "n": [1, 2, 3, 4],
            "x": [1, 1 / 2, 1 / 3, 1 / 4],
            "odd": [True, False, True, False],
            "pair": [[rank, n] for n in (1, 2, 3, 4)],
            "note": [("rank", rank)] * 4,
        }
    assert {each.name: each.data for each in run.signals} == {"stop": 4, "four": None, "checkpoint": None}
    originals = [ready.converged("x", 0.3), ready.all_of("n", "four", lambda n: n == 4)]
    assert list(recording.replay(run, [*originals, ready.time_budget(0.5, 0.48)])) == run.signals


@pytest.mark.parametrize("seconds", [0.5, 0.1])
def test_a_timer_ticks_where_the_run_had_no_tick(seconds):
    """With 0.5 it has the period of the run's own budget, which had retired by then."""
    [decision] = recording.replay(recording.read(SAMPLE), ready.time_budget(seconds, seconds - 0.0595))
    assert decision.time == pytest.approx(0.06)


def test_a_predicates_error_is_not_taken_for_damage():
    with pytest.raises(ZeroDivisionError):
        list(recording.replay(recording.read(SAMPLE), synchro.predicate(on="observed")(lambda state, control: 1 / 0)))


@pytest.mark.parametrize("padding", [b"", bytes(len(DATA))], ids=["cut", "zeros"])
def test_a_cut_at_any_byte_leaves_the_whole_records(stored, padding):
    records = list(FILE.records(SAMPLE))
    sizes = [sum(map(len, frame(record, [raw]))) for record, raw in records]
    ends = list(accumulate(sizes, initial=len(FILE.title)))[1:]
    assert ends[-1] == len(DATA)

    def decisions(run):
        return list(recording.replay(run, ready.quorum("odd", "odd", data=lambda state: state["n"].tolist())))

    everything, counts = decisions(recording.read(SAMPLE)), []
    assert everything
    for cut in range(len(FILE.title) if padding else 0, len(DATA)):
        data = DATA[:cut] + padding
        file, whole = stored(data), sum(data[:end] == DATA[:end] for end in ends)
        assert [raw for _, raw in FILE.records(file)] == [raw for _, raw in records[:whole]]
        if cut + 1 in ends[1:] or cut in ends:
            run = recording.read(file)
            assert run.complete == (whole == len(ends))
            counts.append(len(run.reports))
            replayed = decisions(run)
            assert replayed == everything[: len(replayed)]
    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == (0, 8)


def test_damage_to_any_byte_is_noticed(stored):
    for place in range(len(DATA)):
        data = bytearray(DATA)
        data[place] ^= 1 << place % 8
        data += b"x"  # a last record that ends in a zero may be a torn one
        with pytest.raises(StorageError, match=r"damaged at byte|is not a synchro|format version"):
            list(FILE.records(stored(data)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "ends before its first record"),
        (b"x,y\n1,2\n", "is not a synchro recording"),
        (b"synchro checkpoint 1\n", "is not a synchro recording"),
        (DATA.replace(b"recording 1", b"recording 2"), "version 2, and this synchro reads 1; upgrade"),
        (DATA.replace(b"\n", b"\r\n"), "as if it were text"),
        (DATA[:1000] + bytes(500) + DATA[1500:], "is damaged at byte"),
        (FILE.title + b"".join(frame(5)), "a record that synchro did not write"),
    ],
    ids=range(7),
)
def test_the_command_says_what_is_wrong_in_one_line(mpi, stored, data, message):
    [line] = mpi.command(*SYNCHRO, "replay", stored(data)).finish(2).stderr.splitlines()
    assert message in line


def test_an_empty_file_does_not_hide_the_other_runs(stored, tmp_path, capfd):
    with pytest.raises(StorageError, match="holds no recording"):
        recording.read(tmp_path)
    with pytest.raises(StorageError, match="No such file"):
        recording.read(tmp_path / "missing")
    stored(b"")
    stored(DATA, "run-00002.rec")
    assert recording.read(tmp_path).name == "sample"
    assert "run-00001.rec ends before its first record, and is left out" in capfd.readouterr().err


def test_a_file_is_replaced_wholly_or_not_at_all(stored, tmp_path):
    path = stored(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
    with replacing(path) as file:
        file.write(b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"new")
