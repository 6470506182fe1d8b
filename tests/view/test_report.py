"""`synchro report`: the page in a real browser, the trace, and the command's refusals."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from jobs import SYNCHRO
from recorded import Made, random_hub
from viewed import SHOWN, crowd, hostile, page_data, page_text, search, solver, trace_events

from synchro import cli, recording
from synchro import predicates as ready

SAMPLES = Path(__file__).parents[1] / "recording"


def table_of(locator):
    return [row.split("\t") for row in locator.locator("tbody tr").all_inner_texts()]


def test_the_page_says_why_a_signal_fired(opened, tmp_path):
    page = opened(solver(tmp_path))
    answer = page.locator(".answer")
    assert answer.locator("h3").inner_text() == "converged sent stop to all at 0.900000 s"
    for text in ("below=0.01, field='residual'", "at safepoint 9.", "by 3 of 3, after 1 ms to 3 ms (rank 2)"):
        assert text in answer.inner_text()
    assert [row[1] for row in table_of(answer)] == ["0.001953125", "0.00390625", "0.005859375"]
    assert answer.locator("td.highest").all_inner_texts() == ["0.005859375"]

    residual = page.locator(".card", has=page.get_by_role("heading", name="residual", exact=True))
    assert residual.locator(".scatterlayer .trace").count() == 3
    assert residual.get_by_label("log").is_checked()
    residual.get_by_label("log").uncheck()
    assert residual.locator(".plot").evaluate("plot => plot.layout.yaxis.type") == "linear"
    area = page.locator(".nsewdrag").first
    area.drag_to(area, source_position={"x": 300, "y": 60}, target_position={"x": 600, "y": 60}, force=True)
    starts = "[...document.querySelectorAll('.plot')].map(plot => plot.layout.xaxis.range[0])"
    page.wait_for_function(f"() => {starts}.every(start => start > 0.4)")
    page.locator("[data-title='Reset axes']").last.dispatch_event("click")
    page.wait_for_function(f"() => {starts}.every(start => start < 0)")


def test_a_click_on_the_timeline_and_the_list_choose_a_signal(opened, tmp_path):
    namesakes = [ready.any_of("x", "high", lambda x: x > 5), ready.any_of("y", "other")]
    made = Made(tmp_path, 2, {"x": 0, "y": 0}, namesakes)
    for second, x in enumerate([7, 0, 8, 0, 9], 1):
        made.report(second, 1, x=x)
    page = opened(made.end(6))
    answer, marks = page.locator(".answer"), page.locator(".plot").first.locator(".scatterlayer .point")
    assert table_of(answer)[1][1] == "7"
    assert all(f"field='{field}'" in answer.inner_text() for field in "xy")
    marks.last.hover(force=True)
    page.locator(".hovertext").wait_for()
    marks.last.click(force=True)
    answer.get_by_text("at 5.000000 s").wait_for()
    assert table_of(answer)[1][1] == "9"
    page.get_by_label("signal", exact=True).select_option(index=1)
    assert table_of(answer)[1][1] == "8"


def test_users_text_stays_text(opened, tmp_path):
    page = opened(hostile(tmp_path))
    assert page.title() == f"{SHOWN} · synchro"
    assert page.locator("pre").inner_text() == f"Traceback\n{SHOWN}"
    assert page.get_by_role("heading", name=SHOWN, exact=True).count() == 1
    page.locator(".plot").first.locator(".scatterlayer .point").first.hover(force=True)
    assert '<a href="#">' not in page.locator(".hovertext").first.inner_html()
    assert "%{x}&lt;" in page.locator(".hovertext").first.text_content()
    assert page.locator(".ytick text").nth(1).text_content().startswith("</script…")
    assert page.locator("img, a[href], a[*|href]").count() == 0
    assert page.evaluate("window.hacked") is None


def test_every_kind_of_run_in_one_folder(opened, tmp_path):
    (tmp_path / "run-00001.rec").write_bytes((SAMPLES / "version-1.rec").read_bytes())
    search(tmp_path)
    random_hub(tmp_path, 1)
    crowd(tmp_path, rounds=1)
    Made(tmp_path, 1, {}, name="just begun")
    Made(tmp_path, [], {"x": 0}, name="no members").end()
    page, titles = opened(tmp_path), []
    for index in range(6):
        page.locator("nav button").nth(index).click()
        page.wait_for_selector(f"body[data-shown='{index}']")
        titles.append(page.locator("h2").all_inner_texts())
    why = "Why did this signal fire?"
    assert titles[0] == ["Timeline", why, "n", "x", "odd", "pair", "seconds for each step", "Signals", "Ranks"]
    assert titles[1][:4] == ["Best value and bound", "Gap", "Timeline", why]
    assert titles[2][-1] == "Members"
    assert titles[3:] == [["Timeline", why, "x", "Signals", "Fields", "Ranks"], ["Timeline", "Ranks"], []]


def test_a_real_search(mpi):
    weights = [1000 + n * n * 37 % 911 for n in range(22)]
    lines = [f"{len(weights)} {sum(weights) // 2}", *(f"{weight + 100} {weight}" for weight in weights)]
    (mpi.folder / "items.txt").write_text("\n".join(lines))
    solve = ["solve", "knapsack", "items.txt", "-n", 2, "--record", "record", "--json"]
    result = json.loads(mpi.command(*SYNCHRO, *solve).finish().stdout)
    mpi.command(*SYNCHRO, "report", "record").finish()
    [part] = page_data((mpi.folder / "report.html").read_text("utf-8"))
    facts, value = dict(part["facts"]), f"{result['value']:,}"
    assert (part["kind"], facts["best"], facts["bound"], facts["gap"]) == ("search, 2 ranks", value, value, "0%")
    assert facts["nodes"].startswith(f"{result['nodes']:,} ")
    assert len(part["signals"]) == len(recording.read(mpi.folder / "record").signals)


def test_the_trace(tmp_path):
    for make in (solver, search, hostile):
        make(tmp_path)
    events = trace_events(tmp_path)
    first = [each for each in events if each["pid"] == 1]
    assert Counter(each["cat"] for each in first if each["ph"] == "X") == {
        "member": 3,
        "step": 60,
        "signal": 1,
        "handled": 3,
    }
    [stop] = [each for each in first if each.get("cat") == "signal"]
    assert (stop["ts"], stop["args"]["state"]["fields"]["residual"][2]) == (900_000, "0.005859375")
    assert [each["args"] for each in first if each["ph"] == "C"][-1] == {"rank 2": 3 * 0.5**20}
    assert [each["dur"] for each in events if each["name"] == "idle"] == [3_500_000]
    assert sum(each.get("cat") == "transfer" for each in events) == 1

    arrows, threads = defaultdict(list), defaultdict(list)
    for each in events:
        if each["ph"] in "sf":
            arrows[each["id"]].append(each["ph"])
        elif each["ph"] == "X":
            threads[each["tid"]].append((each["ts"], round(each["ts"] + each["dur"], 3)))
    assert all(ends == ["s", "f"] for ends in arrows.values())
    # Perfetto drops spans that overlap without nesting.
    assert not any(a < c < b < d for spans in threads.values() for a, b in spans for c, d in spans)


def test_a_folder_with_a_folder_for_each_program(tmp_path, capsys):
    for name in ("app-2", "app-1"):
        solver(tmp_path / name)
    files = ["app-1/run-00001.rec", "app-2/run-00001.rec"]
    assert [part["source"] for part in page_data(page_text(tmp_path))] == files
    assert cli.main(["replay", str(tmp_path), "--json"]) == 0
    assert [each["run"] for each in json.loads(capsys.readouterr().out)] == files


def test_a_damaged_file_does_not_hide_the_others(tmp_path, capsys):
    solver(tmp_path).write_text("notes")
    for number in range(14):
        Made(tmp_path, 1, {}, name=f"run {number}").end(1)
    assert cli.main(["report", str(tmp_path), "-o", str(tmp_path / "trace.JSON")]) == 0
    assert len({each["pid"] for each in json.loads((tmp_path / "trace.JSON").read_text())["traceEvents"]}) == 11
    errors = capsys.readouterr().err
    assert "run-00001.rec is not a synchro recording" in errors
    assert "holds 15 runs" in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("report missing", "missing: No such file"),
        ("top missing", "missing: No such file"),
        ("report empty", "holds no recording and no flow"),
        ("top empty", "holds no recording and no flow"),
        ("report . -o empty", "empty is a folder"),
        ("report . -o nowhere/page.html", "there is no folder nowhere"),
        ("report . -o run-00001.rec", "one of synchro's own files"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    before = solver(tmp_path).read_bytes()
    assert cli.main(words.split()) == 2
    assert message in capsys.readouterr().err
    assert [file.read_bytes() for file in tmp_path.iterdir() if file.is_file()] == [before]
