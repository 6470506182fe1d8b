"""When a hub gives a member up, and how much looking that takes."""

from math import inf

import pytest

from synchro.hub.attempt import Attempt
from synchro.hub.presence import CHECK, TOLL, Presence
from synchro.system import hosts

PATIENCE = 60


class Watch:
    """Members on another host, of which those in `cut` are out of reach."""

    def __init__(self, count, monkeypatch):
        self.presence = Presence(PATIENCE, self.probe, lambda attempt: self.presence.forget(attempt), self.dismiss)
        self.attempts = [Attempt(f"m{n}", f"t{n}", "", hosts.Process("elsewhere", n, 0)) for n in range(count)]
        self.cut, self.dismissed, self.looks, self.now = set(), {}, 0, 0.0
        for attempt in self.attempts:
            self.presence.connected(attempt, 0)
        monkeypatch.setattr(hosts, "has_ended", lambda process: not self.probe(None))

    def probe(self, attempt):
        self.looks += 1
        return attempt not in self.cut

    def dismiss(self, attempt, reason):
        self.presence.forget(attempt)
        self.dismissed[attempt] = self.now

    def sever(self, attempts):
        self.cut.update(attempts)
        self.presence.disconnected(self.now)

    def run_until(self, end):
        while self.presence.due <= end:
            self.now = self.presence.due
            self.presence.review(self.now)
        self.now = end


@pytest.mark.parametrize("count", [1, 200, 2000])
def test_a_partition_ends_its_members_after_the_patience_and_takes_few_looks(count, monkeypatch):
    watch = Watch(count, monkeypatch)
    watch.sever(watch.attempts)
    watch.run_until(PATIENCE)
    assert not watch.dismissed
    assert watch.looks <= PATIENCE / TOLL
    watch.run_until(PATIENCE + 2)
    assert list(watch.dismissed) == watch.attempts


def test_a_member_that_comes_back_has_the_whole_patience_again(monkeypatch):
    watch = Watch(2, monkeypatch)
    first, second = watch.attempts
    watch.sever([first, second])
    watch.run_until(50)
    watch.presence.connected(first, 50)
    watch.sever([first])
    watch.run_until(200)
    assert watch.dismissed == {first: pytest.approx(110, abs=0.2), second: pytest.approx(60, abs=0.2)}


def test_the_time_in_which_the_hub_was_held_up_counts_against_no_one(monkeypatch):
    watch = Watch(1, monkeypatch)
    watch.sever(watch.attempts)
    watch.run_until(1)
    watch.presence.review(1000)
    watch.run_until(2000)
    assert list(watch.dismissed.values()) == [pytest.approx(1059, abs=0.3)]


def test_members_that_have_left_are_known_for_a_while_but_not_looked_for(monkeypatch):
    watch = Watch(500, monkeypatch)
    for attempt in watch.attempts:
        attempt.ended = True
    watch.sever(watch.attempts)
    watch.run_until(PATIENCE)
    assert (watch.looks, watch.presence.find("t7")) == (500, watch.attempts[7])
    watch.run_until(PATIENCE + 3 * CHECK)
    assert (watch.dismissed, watch.presence.find("t7"), watch.presence.due) == ({}, None, inf)


def test_a_stream_of_partings_does_not_keep_the_hub_probing(monkeypatch):
    watch = Watch(1000, monkeypatch)
    for step in range(1000):
        watch.sever([])
        watch.run_until(step / 100)
    assert 0 < watch.looks <= 10 / TOLL
