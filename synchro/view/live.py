"""Keeps the terminal showing a folder's present, until the user quits."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from synchro.view import screen, text
from synchro.view.folder import UNREADABLE, Folder

PERIOD = 0.5
_NEWEST = 8
"""So many runs are looked at, to find one that is running."""
_KEY = re.compile(r"\x1b[\[O]([0-9]*[A-D~])|(.)", re.DOTALL)
_SCROLLS = {"A": -1, "k": -1, "B": 1, "j": 1, "5~": -10, "6~": 10, " ": 10}
_TURNS = {"D": -1, "h": -1, "C": 1, "l": 1, "\t": 1}


def watch(folder: Folder, console: Console) -> None:
    top = _Top(folder)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that the terminal is restored
    with _keyboard() as keys, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            began = time.process_time()
            lines = top.draw(*console.size)
            live.update(Text("\n", no_wrap=True, end="").join(lines), refresh=True)
            # A login node is shared, so a huge run is drawn less often.
            if select.select(keys, [], [], max(PERIOD, 9 * (time.process_time() - began)))[0]:
                for sequence, letter in _KEY.findall(os.read(keys[0], 1024).decode("latin-1").replace("Q", "q") or "q"):
                    if letter == "q":
                        return
                    top.press(sequence or letter.lower())


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors to read keys from."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0, termios.TCSANOW)
    signal.signal(signal.SIGCONT, lambda number, frame: tty.setcbreak(0, termios.TCSANOW))
    try:
        yield [0]
    finally:
        with suppress(termios.error):  # it may have hung up
            termios.tcsetattr(0, termios.TCSANOW, before)


class _Top:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._sources: list[Path] = []
        self._place = self._scroll = 0
        self._following = True

    def press(self, key: str) -> None:
        self._scroll += _SCROLLS.get(key, 0)
        if key in _TURNS and len(self._sources) > 1:
            self._place, self._scroll = (self._place + _TURNS[key]) % len(self._sources), 0
            self._following = False

    def draw(self, width: int, height: int) -> list[Text]:
        self._sources = sources = self._folder.sources()
        lines, footer = [Text(f"waiting for a run in {text.printable(str(self._folder.path))}")], "q quit"
        if sources:
            self._place = self._liveliest() if self._following else min(self._place, len(sources) - 1)
            source = sources[self._place]
            try:
                lines, self._scroll = screen.lines(self._folder.read(source).sheet(), width, height - 1, self._scroll)
            except UNREADABLE as error:
                lines = [Text(text.printable(str(error), 1000), "red")]
            footer += "   ↑↓ scroll" + f"   ←→ run {self._place + 1:,} of {len(sources):,}" * (len(sources) > 1)
            footer += f"   {text.printable(str(source))}"
        return [*lines, *[Text()] * (height - 1 - len(lines)), Text(footer, "dim")]

    def _liveliest(self) -> int:
        """A flow; or else the newest run that is running, or the newest."""
        places = range(len(self._sources))[::-1]
        if self._sources[0].is_dir():
            return 0
        for place in places[:_NEWEST]:
            with suppress(*UNREADABLE):
                if self._folder.read(self._sources[place]).status == "running":
                    return place
        return places[0]
