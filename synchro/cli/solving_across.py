"""`synchro solve --apps`: serves a hub, starts the programs, and takes the result from the first that has it."""

import argparse
import json
import math
import signal
import sys
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

from synchro import Hub, search
from synchro.balance.across.service import Service
from synchro.cli.solve import solving
from synchro.launchers import Job, Local, mpiexec, program
from synchro.search.goal import as_float, restored
from synchro.search.ledger import SearchLedger
from synchro.search.progress import Table

PATIENCE = 20
LINGER = 3
"""Seconds for which the other programs may go on once one has the result. One may be frozen, or still starting."""


def run(options: argparse.Namespace, scratch: Path, progress: bool) -> tuple[int, Any]:
    """The exit status, and what one program has written, if any has."""
    names = [f"app-{number}" for number in range(1, options.apps + 1)]
    record = options.record and Path(options.record, "hub")
    hub = Hub({}, members=names, file=scratch / "hub.json", patience=PATIENCE, record=record)
    service = search.serve(hub)
    jobs = [_job(options, scratch / name, hub) for name in names]
    if progress:
        hub.every(0.1, _Progress(service, 1 if options.kind == "tsp" else -1).show)
    with Local() as launcher, hub, closing(service):
        team = _Team(hub, launcher)
        for job in jobs:
            launcher.start(job)
        while launcher.jobs and monotonic() < team.deadline:
            hub.turn(0.1)
            team.forward_signals()
        for job in launcher.jobs:
            launcher.cancel(job, grace=0)
    results = max(team.answers, key=_worth, default=None)
    for result in results if isinstance(results, list) else ():
        nodes = {app["name"]: app["nodes"] for app in result["apps"]}
        result["apps"] = [{"name": name, "nodes": nodes.get(name, 0)} for name in names]
    return 0 if results else team.status, results


def _job(options: argparse.Namespace, folder: Path, hub: Hub) -> Job:
    return program(
        *solving(options, folder / "results.json"),
        workers=options.n or max(1, mpiexec.cores() // options.apps),
        folder=folder,
        predicates=options.predicates,
        record=options.record and Path(options.record, folder.name),
        env={"SYNCHRO_HUB": str(hub.file), "SYNCHRO_NAME": folder.name},
        name=folder.name,
        stdout=2,
        stderr=2,
    )


def _worth(answer: Any) -> tuple[bool, float]:
    """Of the programs that were interrupted, the last to leave knows most. An error comes before all of them."""
    if isinstance(answer, str):
        return False, math.inf
    return answer[-1]["status"] != "interrupted", answer[-1]["nodes"]


class _Team:
    """The programs' jobs."""

    def __init__(self, hub: Hub, launcher: Local) -> None:
        self.answers: list[Any] = []
        self.status = 0
        self.deadline = math.inf
        self._hub, self._launcher = hub, launcher
        self._signals: list[int] = []
        self._signalled = False
        hub.wake_on(launcher.fileno(), self._collect)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda got, _: self._signals.append(got))

    def forward_signals(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            self._signalled, self.status = True, 128 + number
            for job in self._launcher.jobs:
                self._launcher.send_signal(job, signal.SIGTERM if number == signal.SIGHUP else number)

    def _collect(self) -> None:
        for ended in self._launcher.collect():
            name, file = str(ended.job.name), Path(ended.job.folder, "results.json")
            if self._hub.status[name] in ("expected", "running"):
                self._hub.give_up(name, ending="finished" if file.exists() else "failed")
            if file.exists():
                self.answers.append(answer := json.loads(file.read_text()))
                if _worth(answer)[0]:
                    self.deadline = min(self.deadline, monotonic() + LINGER)
            elif not self._signalled:
                self.status = ended.status if ended.status and ended.status > 0 else 1
                rest = "; the others take over its work" * bool(self._launcher.jobs)
                print(f"synchro: {name} has ended without a result ({ended}){rest}", file=sys.stderr, flush=True)


class _Progress:
    """Shows the hub's ledger, in which programs are idle or not as a whole."""

    def __init__(self, service: Service, sign: int) -> None:
        self._service, self._sign = service, sign
        self._table = Table(1)
        self._ledger: SearchLedger | None = None
        self._began: float | None = None

    def show(self) -> None:
        ledger = next(iter(self._service.ledgers), self._ledger)  # one that has ended gets a last line
        if not isinstance(ledger, SearchLedger):
            return
        self._ledger, self._began = None if ledger.over else ledger, self._began or monotonic()
        holders = ledger.holders.values()
        open, idle = len(ledger.pool) + sum(each.open for each in holders), sum(each.idle for each in holders)
        best, bound = as_float(restored(ledger.facts["best"]), math.inf), as_float(ledger.bound, -math.inf)
        seconds = monotonic() - self._began
        self._table.show(seconds, ledger.nodes, open, self._sign * best, self._sign * bound, idle, ledger.over)
