"""Records with right checksums and wrong contents give a result or a StorageError, from every reader."""

import math
import os
import random
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import pytest
from recorded import telling
from viewed import page_text, screen_of, solver, trace_events

from synchro import recording
from synchro.core.errors import SynchroError
from synchro.core.fields import UnknownField
from synchro.recording import format
from synchro.storage import StorageError, frame
from synchro.view import page

SAMPLES = sorted((Path(__file__).parents[1] / "recording").glob("*.rec"))
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))
ODD = [None, True, -1, 0, 1, 7, 2**40, -(2**63), 2**64 - 1, 0.5, math.nan, math.inf, "", "x", b"x", [], [[]], [9], {}]


def changed(value, chance):
    """With one part replaced or left out."""
    if not isinstance(value, list | dict) or not value or chance.random() < 0.08:
        return deepcopy(chance.choice(ODD))
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = changed(value[key], chance)
    return value


def damaged(path, chance):
    records = [[record, raw] for record, raw, _ in format.records(path)]
    victim = records[0] if chance.random() < 0.25 else chance.choice(records)
    if (luck := chance.random()) < 0.1:
        records.insert(chance.randrange(len(records)), records.pop(chance.randrange(len(records))))
    elif luck < 0.4 and (raw := victim[1]):
        place = chance.randrange(len(raw))
        victim[1] = raw[:place] + chance.randbytes(chance.choice([0, 1, 1, 1])) + raw[place + 1 :]
    else:
        victim[0] = changed(victim[0], chance)
    return format.FILE.title + b"".join(piece for record, raw in records for piece in frame(record, [raw]))


def read(path):
    run = recording.read(path)
    return run.signals, run.reports, run.given, run.failure


def replay(path):
    with suppress(SynchroError, UnknownField):
        list(recording.replay(recording.read(path), [telling("observed"), telling("consistent")]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sample", [*SAMPLES, None], ids=lambda path: path and path.name)
def test_readers(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "get_plotlyjs", str)
    sample, file, refused = sample or solver(tmp_path), tmp_path / "damaged.rec", 0
    for seed in range(ROUNDS):
        file.write_bytes(damaged(sample, random.Random(seed)))
        for reader in (read, replay, screen_of, page_text, trace_events):
            try:
                reader(file)
            except StorageError:
                refused += 1
    assert 0 < refused < 5 * ROUNDS
