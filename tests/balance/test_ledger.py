"""The ledger of leased work, as a pure core: stories, and seeded schedules with every kind of fault."""

import os
import random
from contextlib import contextmanager
from math import inf
from pathlib import Path

import pytest
from ledger_model import PATIENCE, ModelHub, World

from synchro.balance.across import ledger as ledgers
from synchro.balance.across import service
from synchro.balance.across.ledger import Ledger
from synchro.balance.across.protocol import Account, Join
from synchro.search.ledger import SearchLedger
from synchro.storage import decode, encode

SEEDS = range(int(os.environ.get("TEST_SEEDS", 80)))
FAULTS = ["join", "kill", "freeze", "leave", "restart", "restart"]
VERSION_1 = Path(__file__).with_name("version-1.ledger")


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    @contextmanager
    def replacing(path):
        with path.open("wb") as file:
            yield file

    monkeypatch.setattr(service, "replacing", replacing)


def every_number_is_in_one_place(world):
    for ledger in world.service.ledgers:
        waiting = [number for entry in ledger.entries() for number in range(*decode(entry)[1])]
        assert sorted([*waiting, *map(decode, ledger.results)]) == list(range(world.size))


def the_optimum_is_bracketed(world):
    for ledger in world.service.ledgers:
        assert ledger.bound <= min(world.costs) <= ledger.facts["best"]


def test_every_result_comes_once_whatever_fails(tmp_path):
    for seed in SEEDS:
        world = World(tmp_path, seed, searching=False)
        ended = world.run(FAULTS, every_number_is_in_one_place)
        for program in ended:
            if program.tenant.ending.unfinished:
                assert program.tenant.leave, seed
            elif not program.tenant.leave:
                assert sorted(map(decode, program.tenant.results)) == list(range(world.size)), seed
                assert sum(program.tenant.ending.done.values()) >= world.size
        assert not ended[-1].tenant.ending.unfinished


def test_the_optimum_is_right_whatever_fails(tmp_path):
    for seed in SEEDS:
        world = World(tmp_path, seed, searching=True)
        for program in world.run(FAULTS + ["stop"] * (seed % 2), the_optimum_is_bracketed):
            ending = program.tenant.ending
            value, bound, solution, *_ = ending.facts
            assert bound <= min(world.costs) <= value, seed
            assert value == inf or world.costs[decode(solution)] == value
            assert ending.reason if ending.unfinished else bound == value, seed


def test_without_a_fault_nothing_is_done_twice(tmp_path):
    for seed in SEEDS[:30]:
        world = World(tmp_path, seed, searching=False, patience=inf)
        assert sum(each.done for each in world.run(["join"], every_number_is_in_one_place)) == world.size


class Story:
    """A ledger, and the last message of each kind to each program."""

    def __init__(self, pool, kind=Ledger):
        self.heard = {}
        self.ledger = kind(
            "one", {}, PATIENCE, lambda name, message: self.heard.update({(name, message[2]): message[3]})
        )
        self.ledger.pool = list(pool)

    def join(self, name, grant=None, moves=0):
        self.ledger.join(name, Join(name, 1, "one", grant, moves, 1, {}, None))
        return self.heard[name, "welcome"][2]

    def account(self, name, kept=(), gift=(), ticket=None, moves=0):
        ticket = ticket or self.heard[name, "welcome"][0]
        self.ledger.part(name, ticket, "kept", list(kept))
        self.ledger.part(name, ticket, "gift", list(gift))
        grant, spare = self.heard.get((name, "work")), max(0, len(kept) - 1)
        account = Account(ticket, grant, moves, True, len(kept), spare, -inf, 0, 1, None, None, False, None)
        self.ledger.account(name, account)

    def arrive(self, name):
        self.join(name)
        self.account(name)


def test_the_most_loaded_gives_to_a_late_program():
    story = Story([b"a", b"b", b"c", b"d", b"e"])
    story.arrive("first")
    story.arrive("second")
    story.account("first", [b"a", b"b"], [b"c", b"d", b"e"])
    story.account("second", [b"c", b"d", b"e"])
    story.heard.pop(("first", "ask"), None)
    story.arrive("late")
    assert story.heard["second", "ask"] is True and ("first", "ask") not in story.heard
    story.account("second", [b"c", b"e"], [b"d"])
    assert story.heard["late", "part"] == [b"d"]


def test_an_attempt_that_was_given_up_is_not_heard():
    story = Story([b"a"])
    story.arrive("old")
    ticket = story.heard["old", "welcome"][0]
    story.ledger.lose("old")
    story.account("old", ticket=ticket)
    assert not story.join("old", story.heard.pop(("old", "work")))
    story.account("old")
    story.account("old", gift=[b"stray"], ticket=ticket)
    assert not story.ledger.over and list(story.ledger.entries()) == [b"a"]


def test_a_silent_program_keeps_its_work_until_another_wants_it_and_the_next_gets_longer():
    story = Story([b"slow"])
    story.arrive("a")
    for now in (2, 100):
        story.ledger.tick(now)
    assert ("a", "again") not in story.heard
    story.arrive("b")
    story.ledger.tick(101)
    assert ("a", "again") in story.heard and story.heard["b", "part"] == [b"slow"]
    story.ledger.tick(103)
    story.heard.pop(("a", "work"))
    story.arrive("a")
    story.ledger.tick(250)
    assert ("b", "again") not in story.heard


def test_a_large_pool_is_granted_in_pieces(monkeypatch):
    monkeypatch.setattr(ledgers, "MAX_GRANT", 4)
    story = Story([b"ab", b"cd", b"efghij"])
    story.arrive("a")
    assert story.heard["a", "part"] == [b"ab", b"cd"]
    story.account("a")
    assert story.heard["a", "part"] == [b"efghij"]


def test_a_restarted_hub_leaves_programs_their_work_and_a_new_program_starts_afresh(tmp_path):
    world = World(tmp_path, 5, searching=False)
    world.size = 3000
    world.start_program()
    program = world.programs["p0"]
    while program.done < 300:
        world.step()
    world.service.close()
    world.fault(["restart"])
    while program.tenant.may_work() and world.hub.status["p0"] != "running":
        world.step()
    [saved] = tmp_path.iterdir()
    world.hub.listener("p0", ["join", 2, *Join("new", 1, None, None, 0, 1, {}, b"other work")])
    assert [ledger.results for ledger in world.service.ledgers] == [[]]
    while not program.tenant.ending:
        world.step()
    assert program.done < 3000 + 200
    world.hub.set_status("p0", "finished")
    assert not saved.exists()


def test_the_stored_first_version_opens():
    ledger = Story([], SearchLedger).ledger
    ledger.restore((record for record, _ in service.FILE.records(VERSION_1)), 0)
    assert (ledger.facts["best"], ledger.bound, ledger.nodes, len(list(ledger.entries()))) == (2, -50, 50, 3)


def test_a_damaged_ledger_costs_only_time(tmp_path, capfd):
    world = World(tmp_path, 3, searching=True)
    world.size, world.costs, world.slack = 600, list(range(600, 0, -1)), 2000
    world.start_program()
    while not list(tmp_path.iterdir()):
        world.step()
    [saved] = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-3])
    world.fault(["restart"])
    assert world.run(["join"], the_optimum_is_bracketed)[0].tenant.ending.facts[:2] == [1, 1]
    assert "is done again" in capfd.readouterr().err


def test_a_malformed_message_ends_only_its_sender(tmp_path, monkeypatch):
    given_up = []
    monkeypatch.setattr(ModelHub, "give_up", lambda hub, name, reason: given_up.append(hub.set_status(name, "failed")))
    draw, junk = random.Random(0), [None, "x", b"\xc1", -1, float("nan"), [], [1], {}, {1: 2}, (1, 0), [[]]]
    for seed in range(60):
        world = World(tmp_path, seed, searching=True)
        world.start_program()
        world.start_program()
        for _ in range(draw.choice([0, 30, 300])):
            world.step()
        while not (bad := world.programs["p0"]).up and not bad.tenant.ending:
            world.step()
        if bad.up:
            message = decode(bad.up.popleft())
            message[draw.randrange(len(message))] = draw.choice(junk)
            bad.up, bad.dead = type(bad.up)([encode(message)]), True
        assert world.run(["join"], the_optimum_is_bracketed)[-1].tenant.ending.facts[0] == min(world.costs), seed
    assert len(given_up) > 20
