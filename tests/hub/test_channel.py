"""The reliable stream, over connections that break at any point."""

import random
from collections import deque

import pytest

from synchro.core import codec
from synchro.hub import channel, protocol
from synchro.hub.channel import Channel
from synchro.hub.protocol import HEADER


class End:
    def __init__(self, dice):
        self.channel, self.wire = Channel(), deque()
        self.sent, self.got = [], []
        self._dice = dice

    def put(self):
        self.sent.append([protocol.TELL, len(self.sent), bytes(self._dice.choice([0, 0, 0, 90, 3000]))])
        self.channel.put(codec.encode(self.sent[-1]))

    def flush(self, now, full=0.0):
        self.channel.flush(lambda frame: self._dice.random() >= full and not self.wire.append(frame), now)

    def read(self, other, now):
        frame = other.wire.popleft()
        _, kind, number, acknowledged = HEADER.unpack_from(frame)
        self.channel.acknowledge(acknowledged)
        if kind == protocol.DATA and self.channel.accept(number, len(frame), now):
            self.got += codec.decode(frame[HEADER.size :])


def reconnect(ends):
    for end, other in (ends, ends[::-1]):
        end.wire.clear()
        end.channel.acknowledge(other.channel.received)
        end.channel.rewind()


@pytest.mark.parametrize("seed", range(60))
def test_nothing_is_lost_doubled_or_reordered(seed, monkeypatch):
    dice = random.Random(seed)
    monkeypatch.setattr(channel, "WINDOW", window := dice.choice([2, 5, 32]))
    monkeypatch.setattr(channel, "WINDOW_BYTES", 5000)
    monkeypatch.setattr(channel, "MERGE_BYTES", 200)
    ends, weights = [End(dice), End(dice)], [dice.uniform(1, 10) for _ in range(3)] + [dice.random()]
    for step in range(1000):
        end, other = dice.sample(ends, 2)
        match dice.choices(["put", "flush", "read", "cut"], weights)[0]:
            case "put":
                end.put()
            case "flush":
                end.flush(step / 50, full=0.2)
            case "read" if other.wire:
                end.read(other, step / 50)
            case "cut":
                reconnect(ends)
        assert end.got == other.sent[: len(end.got)]
        assert sum(frame[1] == protocol.DATA for frame in end.wire) <= window
    reconnect(ends)
    for now in range(100, 100 + sum(len(end.sent) for end in ends)):
        for end, other in (ends, ends[::-1]):
            end.flush(now)
            while end.wire:
                other.read(end, now)
    assert [end.got for end in ends] == [end.sent for end in ends[::-1]]
    assert [end.channel.backlog for end in ends] == [0, 0]


def test_a_small_window_is_acknowledged_before_it_closes():
    sender, receiver = End(random.Random(0)), End(random.Random(1))
    sender.channel.window = receiver.channel.their_window = 4
    for _ in range(100):
        sender.put()
        sender.flush(0)
        receiver.read(sender, 0)
        receiver.flush(0)
        while receiver.wire:
            sender.read(receiver, 0)
    assert receiver.got == sender.sent


def test_an_acknowledgement_of_what_was_never_sent_is_an_error():
    with pytest.raises(ValueError, match="frame 1, which was never sent"):
        Channel().acknowledge(1)


def flushed(end):
    frames = []
    end.flush(lambda frame: not frames.append(frame), 0)
    return [(HEADER.unpack_from(frame)[2], codec.decode(frame[HEADER.size :])) for frame in frames]


def test_shedding_and_a_restart_keep_messages_and_replace_reports():
    end, latest = Channel(), [protocol.REPORT, 9, {"n": 9}]
    reports, notes = [[protocol.REPORT, n, {"n": n}] for n in range(2)], [[protocol.TELL, n, b""] for n in "ab"]
    for message in (reports[0], notes[0]):
        end.put(codec.encode(message))
    assert flushed(end) == [(1, [reports[0], notes[0]])]
    for message in (reports[1], notes[1]):
        end.put(codec.encode(message))
    end.shed(protocol.is_report, codec.encode(latest))
    assert flushed(end) == [(2, [notes[1], latest])]
    end.restart([codec.encode(latest)], protocol.outlives_the_hub)
    assert flushed(end) == [(1, [latest, *notes])]
