"""`synchro report` and `synchro top` on 1 and 10 million reports, beside a plotly page of every point.

python benchmarks/view.py

Each figure is one whole process, start-up included, with the recording in the page cache. The recordings come from
the real Recorder, fed with made-up reports of three fields. "One by one" has a record for each report, the worst
case; to be written in time, each of its records is repeated some thousands of times. The peer reads the recording as
arrays and writes a WebGL line for each field and rank. It runs on 1 million only, since 10 take gigabytes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from table import row, table, target, whole_process

import synchro
from synchro.core.events import Batch
from synchro.recording import format
from synchro.recording.writer import TALLY_EVERY
from synchro.storage import frame

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "recording"))
from recorded import Made, at

FIELDS = {"residual": 1.0, "energy": 0.0, "iteration": 0}
SHAPES = {"4 ranks in bursts": (4, 1000), "1,000 ranks in bursts": (1000, 100), "4 ranks, one by one": (4, 1)}
PEER = """
import sys
from plotly.graph_objects import Figure, Scattergl
from synchro import recording
run = recording.read(sys.argv[1])
reports = run.reports
masks = [reports.member == rank for rank in range(run.members)]
lines = [Scattergl(x=reports.time[mine], y=reports[field][mine]) for field in run.fields for mine in masks]
Figure(lines).write_html(sys.argv[2])
"""


@synchro.predicate(on="observed", latest=True)
def spike(state, control):
    if state["energy"].max() > 3:
        control.signal("spike", to=state.argmax("energy"))


def record(folder, reports, ranks, burst):
    made, chance = Made(folder, ranks, FIELDS, [spike], delay=lambda member: 1e-4), np.random.default_rng(1)
    size = made.core.schema.row.size
    block = burst if burst > 1 else 20_000
    for number in range(reports // block):
        counts = np.arange(number * block, (number + 1) * block)
        columns = {"residual": np.exp(-20 * counts / reports), "energy": chance.normal(size=block), "iteration": counts}
        member, rows = number % ranks, made.burst(number % ranks, counts * 1e-5, **columns).rows
        if burst == 1:
            events = [format.EVENTS, at(counts[0] * 1e-5), [[format.BATCH, member, size, [], False]]]
            made.recorder._file.write(b"".join(frame(events, [rows[:size]])) * (block - 1))
            made.recorder._written += TALLY_EVERY
            rows = rows[-size:]
        made.turn(counts[-1] * 1e-5, Batch(member, rows))
    made.end(reports * 1e-5)


def written(file, *words):
    """Whether the target is met, and the figures."""
    seconds, memory = whole_process(sys.executable, *words, file)
    size = file.stat().st_size / 1e6
    return size < 10 and seconds < 30, f"{size:.1f} MB in {seconds:.1f} s, with {memory:.0f} MB"


def show(name, folder, peer):
    page, report = folder.with_name("page.html"), ["-m", "synchro", "report", folder, "-o"]
    met, ours = written(page, *report)
    theirs = written(page, "-c", PEER, folder)[1] if peer else ""
    trace, top = (
        written(page.with_suffix(".json"), *report)[1],
        whole_process(sys.executable, "-m", "synchro", "top", folder)[0],
    )
    row(name, ours, target("10 MB, 30 s", met), theirs, trace, f"{top:.2f} s")


def main():
    table("run", "page", "target", "plotly, every point", "trace", "`top`")
    for name, shape in SHAPES.items():
        for reports in (1_000_000, 10_000_000):
            with tempfile.TemporaryDirectory() as scratch:
                record(folder := Path(scratch, "run"), reports, *shape)
                show(f"{reports:,} reports, {name}", folder, peer=reports == 1_000_000)


if __name__ == "__main__":
    main()
