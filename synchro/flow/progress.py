"""Tells the user how a run goes, on standard error. A large run gets counts in place of a line for each activity."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

from synchro.system.failure import say

_LINES = 40
_PERIOD = 5
_ENDS = ("done", "failed", "skipped", "cancelled")


class Progress:
    def __init__(self, run_folder: Path, quiet: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.errors: dict[str, str] = {}
        self._folder, self._quiet = run_folder, quiet
        self._logs: dict[str, str] = {}
        self._next = time.monotonic() + _PERIOD

    def say(self, text: str, always: bool = False) -> None:
        if always or not self._quiet:
            say("".join(each if each.isprintable() else " " for each in text))

    @property
    def summary(self) -> str:
        return ", ".join(f"{self.counts[end]:,} {end}" for end in _ENDS if self.counts[end])

    def take(self, notes: list[Any]) -> None:
        for kind, name, *facts in notes:
            if kind == "finish" and facts[1] == "failed":
                self._logs[name] = f"; see {self._folder}/{facts[0]}"
            elif kind == "state" and (state := facts[1]) in _ENDS:
                self.counts[state] += 1
                log = self._logs.pop(name, "")
                if state == "failed":
                    self.errors[name] = facts[2]
                    if self.counts[state] <= _LINES:
                        self.say(f"{name} failed: {facts[2]}{log}")
                elif self.counts.total() <= _LINES:
                    self.say(f"{name} {state}")
                elif time.monotonic() >= self._next:
                    self._next = time.monotonic() + _PERIOD
                    self.say(self.summary)
