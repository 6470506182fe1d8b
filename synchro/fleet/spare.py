"""The spare copy of a checkpoint, which a program cannot damage on its new resource."""

import contextlib
import shutil
from pathlib import Path

from synchro.system.failure import say


class Spare:
    """It lies beside the checkpoint, so that putting it back takes no time and no space."""

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        self._copy = checkpoint.with_name(checkpoint.name + ".before-move")
        self._suspect = checkpoint.with_name(checkpoint.name + ".after-failure")

    def staging(self) -> list[tuple[Path, Path]]:
        """The launcher makes the copy, since a large one would hold up the hub."""
        self.discard()
        return [(self._checkpoint, self._copy)]

    def discard(self) -> None:
        _remove(self._copy)

    def restore(self) -> bool:
        """False if it could not be done."""
        try:
            if self._checkpoint.exists():
                _remove(self._suspect)
                self._checkpoint.rename(self._suspect)
                say(f"{self._checkpoint} is again as it was before the move; the later one is {self._suspect.name}")
            self._copy.rename(self._checkpoint)
        except OSError as error:
            say(f"cannot put {self._copy} back as {self._checkpoint.name}: {error.strerror}")
            return False
        return True


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
