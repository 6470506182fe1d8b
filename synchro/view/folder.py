"""Finds what there is to show at a path: a recording, a folder of them, or a flow's folder."""

from contextlib import suppress
from pathlib import Path

from synchro.flow import journal
from synchro.flow.net import FlowError
from synchro.recording.reader import Recording, files_in
from synchro.storage import StorageError
from synchro.view.flow import FlowRun
from synchro.view.program import Program

UNREADABLE = (StorageError, FlowError)
_OPEN = 32


def _opening(file: Path) -> bytes:
    """It holds the checksum of the header, so it tells a run from another that has taken its file's place."""
    with suppress(OSError):  # the reader will say what is wrong
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(64)
    return b""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs: dict[Path, tuple[Program | FlowRun, bytes]] = {}

    def sources(self) -> list[Path]:
        """A flow's folder, if this is one, and then the recordings, oldest first."""
        if not self.path.is_dir():
            return [self.path]
        return [self.path] * journal.is_run(self.path) + files_in(self.path)

    def read(self, source: Path) -> Program | FlowRun:
        """Up to its present end. Raises one of UNREADABLE."""
        opening = _opening(source / journal.NAME if source.is_dir() else source)
        run, before = self._runs.pop(source, (None, None))
        if run is None or opening != before:
            run = FlowRun(source) if source.is_dir() else Program(Recording(source))
        run.catch_up()
        self._runs[source] = run, opening
        if len(self._runs) > _OPEN:
            del self._runs[next(iter(self._runs))]
        return run

    def read_some(self, most: int) -> tuple[list[Program | FlowRun], list[str]]:
        """The first, the last and the largest; and a note on each gap. It is an error if none can be read."""
        sources, runs, notes = self.sources(), [], []
        chosen = {*sources[:1], *sources[-1:]}
        if len(sources) > most:
            chosen.update(sorted(sources[1:-1], key=lambda file: file.stat().st_size)[2 - most :])
        for source in sources:
            try:
                if len(sources) <= most or source in chosen:
                    runs.append(self.read(source))
            except UNREADABLE as error:
                notes.append(str(error))
        if not runs:
            raise StorageError(notes[0] if notes else self.emptiness)
        if len(sources) > most:
            notes.append(
                f"{self.path} holds {len(sources):,} runs. These are the first, the last and the {most - 2} largest; "
                "name a file to see another."
            )
        return runs, notes

    @property
    def emptiness(self) -> str:
        return f"{self.path} holds no recording and no flow; give a folder that --record or `flow run --dir` was given"
