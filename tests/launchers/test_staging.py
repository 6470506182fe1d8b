"""Copies that must be refused."""

import os

import pytest

from synchro.launchers import LaunchError, staging


def test_a_copy_never_takes_the_place_of_a_pipe_or_a_device(tmp_path):
    (source := tmp_path / "data").write_text("1")
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(LaunchError, match="not a regular file"):
        staging.copy(str(source), str(pipe))
    assert pipe.is_fifo()
