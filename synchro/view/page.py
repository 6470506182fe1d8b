"""One HTML page that holds all it needs: its data, its script, and plotly.js."""

import base64
import hashlib
import html
import json
import os
from dataclasses import replace
from datetime import datetime
from importlib.resources import files

from plotly.offline import get_plotlyjs

from synchro.view import charts, text
from synchro.view.diagram import diagram
from synchro.view.figures import COLOURS, PALETTE, Json
from synchro.view.flow import FlowRun
from synchro.view.gantt import gantt
from synchro.view.history import Budget, History
from synchro.view.program import Program
from synchro.view.reasons import reasons
from synchro.view.sheet import TONES, Table

# For a whole page, whose runs share them. With plotly.js they come to less than 10 MB.
_POINTS, _CELLS, _SIGNALS, _FIELDS = 60_000, 300_000, 1500, 96
_STATE_BYTES, _TABLE_BYTES = 1_200_000, 300_000

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · synchro</title>
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
{scripts}
</body>
</html>
"""


def _part(run: Program | FlowRun, source: str, parts: int) -> Json:
    """What the page shows of a run, as one of so many."""
    sheet = run.sheet()
    tables = [vars(_shortened(table, _TABLE_BYTES // parts)) for table in sheet.tables]
    began = datetime.fromtimestamp(run.began).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    part = vars(sheet) | {"states": [], "tables": tables, "source": text.printable(source), "began": began}
    if isinstance(run, FlowRun):
        return part | {"graph": diagram(run), "timeline": gantt(run)}
    with run.recording.parsing():
        return part | _past(run, parts)


def _past(program: Program, parts: int) -> Json:
    budget = Budget(_POINTS // parts, len(PALETTE), _CELLS // parts, _SIGNALS // parts, _FIELDS // parts)
    history = History(program, budget)
    about = [
        {key: text.printable(words, 60 if key == "name" else 400) for key, words in each.items()}
        for each in program.recording.header.get("about", ())
    ]
    omitted = f"Not drawn: {text.counted(len(history.omitted), 'further field')}." * bool(history.omitted)
    return {
        "search": list(charts.search(history)),
        "timeline": charts.timeline(history) if history.size else None,
        "fields": list(charts.fields(history)),
        "omitted": omitted,
        "signals": reasons(history, _STATE_BYTES // parts),
        "about": about,
    }


def _shortened(table: Table, room: int) -> Table:
    kept = 0
    while kept < len(table.rows) and room > 0:
        room -= len(str(table.rows[kept]).encode())
        kept += 1
    return replace(table, rows=table.rows[:kept], bars=None, more=table.more + len(table.rows) - kept)


def page(runs: list[Program | FlowRun], notes: list[str]) -> str:
    root = os.path.commonpath([os.path.dirname(os.path.abspath(run.path)) for run in runs])
    parts = [_part(run, os.path.relpath(run.path, root), len(runs)) for run in runs]
    colours = {state: COLOURS[tone] for tone, states in TONES.items() for state in states}
    data = json.dumps({"parts": parts, "notes": notes, "colours": colours}, ensure_ascii=False, separators=(",", ":"))
    own = files("synchro.view")
    scripts = [get_plotlyjs(), (own / "page.js").read_text("utf-8")]
    # The browser runs no script but these, and fetches nothing.
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    return _PAGE.format(
        policy=f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:",
        title=html.escape(parts[0]["name"]),
        style=(own / "page.css").read_text("utf-8"),
        data=data.replace("<", "\\u003c"),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )
