"""What is drawn is true to the recording: extremes, signals, bounds and paces."""

import math

import numpy as np
import pytest
from recorded import Made, random_hub
from viewed import crowd, facts, page_data, page_text, runs, search, unpacked

import synchro
from synchro import predicates as ready
from synchro import recording
from synchro.recording import scan, writer
from synchro.view import figures, text
from synchro.view.activity import Activity
from synchro.view.extremes import Series, bins_of
from synchro.view.history import Budget, History


def part_of(path):
    return page_data(page_text(path))[0]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("lanes", [1, 3])
def test_thinning_keeps_every_bins_extremes_and_its_nan(seed, lanes):
    chance = np.random.default_rng(seed)
    times, members, values = np.sort(chance.random(5000)), chance.integers(3, size=5000), chance.normal(size=5000)
    values[chance.integers(5000, size=3)] = math.nan
    series = Series(1, lanes, 240)
    for part in np.split(np.arange(5000), np.sort(chance.integers(5000, size=8))):
        series.add(times[part], members[part], values[part])

    def summary(times, members, values):
        cells = bins_of(times, 1, 60 // lanes) * lanes + members % lanes
        groups = [values[cells == cell] for cell in range(60)]
        return [(np.nanmin(each), np.nanmax(each), np.isnan(each).any()) for each in groups]

    assert len(series.times) <= 240
    assert summary(series.times, series.members, series.values) == summary(times, members, values)


def test_an_even_pace_is_shaded_evenly_and_a_stall_is_not():
    activity, times = Activity(2, 10, 200), np.arange(1, 143) * 0.07
    for member, mine in enumerate([times, times[abs(times - 5) > 1]]):
        activity.count(np.full(len(mine), member), mine)
    even, stalled = activity.reports()
    assert even[:198] == pytest.approx(5 / 7)
    assert stalled[82:118].max() < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_scan_agrees_with_the_reader(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(scan, "CHUNK", 300)
    path, _ = random_hub(tmp_path, seed)
    history, run = History(runs(path)[0], Budget(10_000, 8, 1000, 10_000, 8)), recording.read(path)
    drawn = history.series["x"]
    assert (drawn.values.tolist(), drawn.members.tolist()) == (run.reports["x"].tolist(), run.reports.member.tolist())
    assert drawn.times == pytest.approx(run.reports.time, abs=1e-4)
    assert history.series["pair"].values[1::2].tolist() == [n for n in run.reports["n"] if n % 3]
    assert [history.state(each)["n"].tolist() for each in history.fired.values()] == [
        each.data[1] for each in run.signals
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bound_is_never_taken_from_a_time_with_nodes_in_flight(tmp_path, sign):
    path = search(tmp_path, sign)
    (best, bound), (gap,) = (each["data"] for each in part_of(path)["search"])

    def steps(line):
        return [value for value in dict.fromkeys(unpacked(line["y"]).tolist()) if not math.isnan(value)]

    assert (steps(best), steps(bound), steps(gap)) == ([sign * 100, sign * 80], [sign * 60, sign * 72], [40, 10])
    assert [facts(path)[each] for each in ("best", "bound", "gap")] == [f"{sign * 80}", f"{sign * 72}", "10%"]


def test_the_timeline_has_idle_time_and_the_transfer(tmp_path):
    shading, transfer = part_of(search(tmp_path))["timeline"]["data"][:2]
    assert (unpacked(shading["z"]) < 128).mean(axis=1) == pytest.approx([0, 0.35], abs=0.01)
    assert [unpacked(transfer[axis])[:2].tolist() for axis in "xy"] == [[3, 3], [0, 1]]


def test_a_rare_signal_is_explained_among_very_many(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "STATE_BYTES", 0)
    monkeypatch.setattr(writer, "STATE_BYTES_A_SECOND", 0)
    often = synchro.predicate(on="observed", name="often")(lambda state, control: control.signal("x", repeat=True))
    rare = ready.any_of("x", "rare", lambda x: x == -1234)
    made = Made(tmp_path, 1, {"x": 0.0}, [often, rare])
    made.turn(1, made.burst(0, np.linspace(0, 1, 5000), x=-np.arange(5000)))
    signals = part_of(made.end(2))["signals"]
    assert 1000 < len(signals) <= 1500
    assert [each["state"]["rows"][0][1] for each in signals if each["name"] == "rare"] == ["-1,234"]
    assert (signals[-1]["ordinal"], signals[-1]["count"]) == (5001, 5001)  # leaving gives a state too
    assert "did not keep the state" in signals[-1]["caption"]


def test_a_state_shows_the_arrays_that_held_then(tmp_path):
    @synchro.predicate(on="observed")
    def tell(state, control):
        control.signal("told", repeat=True)

    made = Made(tmp_path, 2, {"grid": np.zeros(10)}, [tell])
    for n in range(1, 30):
        made.report(n, n % 2, grid=np.linspace(0, n, 10))
    seen = [{row[1] for row in each["state"]["rows"]} for each in part_of(made.end())["signals"]]
    assert seen[1:] == [{f"0 to {n - 1} [10]", f"0 to {n} [10]"} for n in range(2, 30)]


def test_the_page_stays_small_with_many_ranks_and_fields(tmp_path):
    made = crowd(tmp_path, fields=["x", *(f"f{index}" for index in range(7))])
    text = page_text(made.end(5))
    assert len(text.encode()) < 10e6
    [part] = page_data(text)
    highest = part["fields"][0]["data"][1]
    assert (unpacked(highest["y"]).max(), highest["text"][unpacked(highest["y"]).argmax()]) == (1000, "rank 777")
    assert {each["state"]["rows"][0][0] for each in part["signals"]} == {"777"}
    assert len(part["signals"][0]["state"]["rows"]) == 1000


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.logspace(0, -8), "log"),
        (np.append(0, np.logspace(0, -8)), "log"),
        (np.arange(10_000), None),
        (np.append(-1, np.logspace(0, -8)), None),
        (np.zeros(3), None),
        (np.zeros(0), None),
    ],
)
def test_the_scale(values, kind):
    assert figures.scale(values).get("type") == kind


def test_spelling():
    times = [0, 2.5e-5, 0.9999, 99, 119.7, 7200, 200_000, math.nan]
    assert list(map(text.duration, times)) == [
        "0 s",
        "25 µs",
        "1 s",
        "99 s",
        "2 min 00 s",
        "2 h 00 min",
        "2 d 7 h",
        "-",
    ]
    assert list(map(text.value, [1234567, 2.0, 1e-9, True, math.inf])) == ["1,234,567", "2", "1e-09", "True", "inf"]
