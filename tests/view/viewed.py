"""Runs to look at, and ways to look at them."""

import base64
import fcntl
import json
import math
import os
import pty
import re
import select
import struct
import subprocess
import termios
from contextlib import contextmanager

import numpy as np
import pyte
from jobs import DEADLINE, SYNCHRO, until
from recorded import Made, at

import synchro
from synchro import predicates as ready
from synchro.core.events import Join, Report, Step
from synchro.view import page, screen, trace
from synchro.view.folder import Folder

HOSTILE = '</script><img src=x onerror="window.hacked=1"><a href="#">[red]:smile:\x1b[2J%{x}&lt;'
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
SEARCH = {"load": 0.0, "idle": False, "resting": False, "sent": 0, "received": 0, "phase": 0, "pause": 0}
SEARCH |= {"best": math.inf, "bound": -math.inf, "nodes": 0, "open": 0}


def runs(path):
    return Folder(path).read_some(12)[0]


def screen_of(path, width=132, height=60, scroll=0):
    return [line.plain for line in screen.lines(runs(path)[0].sheet(), width, height, scroll)[0]]


def words(lines):
    return [" ".join(line.split()) for line in lines]


@contextmanager
def terminal(run, width=100, height=24):
    """Gives the process, with `shows(text)`, which waits for it, and `press(keys)`."""
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))
    display, before = pyte.Screen(width, height), termios.tcgetattr(far)
    stream, env = pyte.ByteStream(display), os.environ | {"TERM": "xterm", "COLUMNS": "", "LINES": ""}
    top = subprocess.Popen([*SYNCHRO, "top", run], stdin=far, stdout=far, stderr=far, env=env)

    def lines():
        while select.select([near], [], [], 0.02)[0]:
            stream.feed(os.read(near, 1 << 16))
        return "\n".join(words(display.display))

    top.shows = lambda text: until(lambda: text in lines())
    top.press = lambda keys: os.write(near, keys.encode())
    try:
        yield top
        until(lambda: lines() and top.poll() is not None)
        assert termios.tcgetattr(far) == before
        assert "Traceback" not in lines()
    finally:
        top.kill()
        top.wait(DEADLINE)
        os.close(near)
        os.close(far)


def facts(path):
    return dict(runs(path)[0].sheet().facts)


def page_text(path):
    return page.page(runs(path), [])


def page_data(text):
    return json.loads(re.search(r'<script type="application/json" id="data">(.*?)</script>', text)[1])["parts"]


def trace_events(path):
    return json.loads(trace.trace(runs(path)))["traceEvents"]


def solver(folder, name="solver"):
    """Three ranks halve their residuals for 20 steps. Rank 2's is the largest, and below 0.01 from step 9 on."""
    made = Made(
        folder, 3, {"residual": 1.0}, [ready.converged("residual", 0.01)], name, delay=lambda rank: 1e-3 * (rank + 1)
    )
    for step in range(1, 21):
        time = at(step / 10)
        reports = [Report(rank, time - 1, {"residual": (rank + 1) * 0.5**step}) for rank in range(3)]
        made.turn(step / 10, *reports, *(Step(rank, time) for rank in range(3)))
    return made.end(2.1)


def hostile(folder):
    """A hub in which every text that a user chooses is markup."""

    @synchro.predicate(on="observed", name=HOSTILE)
    def tell(state, control):
        """<img src=x onerror="window.hacked=1">"""
        control.signal(HOSTILE, HOSTILE, repeat=True)

    member = HOSTILE.replace("\x1b", "")
    made = Made(folder, [member, "b"], {HOSTILE: 0.0, "note": None}, [tell], HOSTILE, delay=lambda member: 0.01)
    made.turn(0.1, Join(0), Join(1))
    for second, value in enumerate([1.0, math.nan, 2.0], 1):
        made.report(second, second % 2, **{HOSTILE: value, "note": HOSTILE + "\udc80"})
    made.recorder.close(f"Traceback\n{HOSTILE}")
    return made.path


def crowd(folder, ranks=1000, fields=("x",), rounds=3):
    """It is still running. Rank 777 is the first to pass 100, and sends nothing after that."""

    @synchro.predicate(on="observed", latest=True)
    def spike(state, control):
        if state["x"].max() > 100:
            control.signal("spike", control.now, to=state.argmax("x"))

    made, chance = Made(folder, ranks, dict.fromkeys(fields, 0.0), [spike], "crowd"), np.random.default_rng(0)
    for second in range(1, rounds + 1):
        times = second + np.arange(100) / 101
        values = {rank: {name: chance.random(100) for name in fields} for rank in range(ranks) if rank != 777}
        if second == 1:
            values[777] = {"x": 1000.0}
        made.turn(second + 1, *(made.burst(rank, times, **columns) for rank, columns in values.items()))
    made.recorder.flush()
    return made


def search(folder, sign=1):
    """Rank 0 gives its best nodes to rank 1, and they are in flight from 3 s to 5 s."""

    @synchro.predicate(on="observed", once=True)
    def feed(state, control):
        if state["load"][0] and state["idle"][1]:
            control.signal("give", 1, to=0)

    fields = SEARCH | {"best": sign * math.inf, "bound": -sign * math.inf}
    made = Made(folder, 2, fields, [feed], "search", delay=lambda rank: 1.0)
    made.report(1, 0, best=sign * 100.0, bound=sign * 60.0, nodes=1)
    made.report(1.5, 1, best=sign * 100.0, bound=sign * 100.0, idle=True, resting=True)
    made.report(2, 0, load=5.0)
    made.report(3, 0, bound=sign * 90.0, sent=1, load=0.0)
    made.report(5, 1, bound=sign * 60.0, received=1, idle=False, resting=False)
    made.report(7, 1, best=sign * 80.0, bound=sign * 72.0, nodes=9)
    return made.end(10)


def unpacked(array):
    return np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"]).reshape(
        [*map(int, array["shape"].split(","))]
    )
