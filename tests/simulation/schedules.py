"""What happens in one simulated run: the clocks, the links, the stalls, and what each member does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, NamedTuple

MICROSECOND = 10**3
MILLISECOND = 10**6
SECOND = 10**9
DRIFT = 244e-6
SYNCHRONIZER = -1


@dataclass(frozen=True)
class Clock:
    """Its rate swings between `1 + drift - swing` and `1 + drift + swing`, changing every `turn`."""

    offset: int = 0
    drift: float = 0.0
    swing: float = 0.0
    turn: int = SECOND
    jump: int = 0
    jump_at: int = 0

    def read(self, time: int) -> int:
        wander = self.drift * time + self.swing * abs(time % (2 * self.turn) - self.turn)
        return self.offset + time + int(wander) + (self.jump if time >= self.jump_at else 0)


class Action(NamedTuple):
    """What a member does, `gap` after its previous action."""

    gap: int
    kind: Literal["report", "step", "leave"]
    values: Mapping[str, Any] = {}


class Stall(NamedTuple):
    """A member, or the synchronizer, does nothing for a while. `after` counts from when reports begin."""

    who: int
    after: int
    duration: int


@dataclass
class Schedule:
    """All times are true nanoseconds, which is what the synchronizer's clock shows.

    numbers   each member's clock, as an index into `clocks`
    scripts   each member's actions; one that does not end by leaving idles until it is dismissed
    delays    for each member, the least time that a message takes to it, and from it
    jitter    a message takes up to this fraction longer
    loss      the fraction of doorbells that are lost
    service   how long the synchronizer is busy after each turn
    grid      members act only at multiples of this; a coarse one makes them act at the same instant
    views     the kinds and regions of the states to check
    """

    seed: int
    numbers: Sequence[int]
    clocks: Sequence[Clock]
    scripts: Sequence[Sequence[Action]]
    delays: Sequence[tuple[int, int]]
    jitter: float = 0.0
    loss: float = 0.0
    service: int = MICROSECOND
    grid: int = 10
    stalls: Sequence[Stall] = ()
    batches: bool = True
    obeys_quiet: bool = True
    bulky: bool = False
    memory_limit: int | None = None
    views: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)

    @property
    def fields(self) -> dict[str, Any]:
        """The simulator itself reports `n`, the number of the report, by which a state names its rows."""
        return {"n": 0, "x": 0} | ({"vector": [0, 0], "anything": None} if self.bulky else {})


def steady(numbers: Sequence[int], gap: int, duration: int, delay: int, seed: int = 0, stagger: int = 0) -> Schedule:
    """Members that report about every `gap` and then leave, on sound clocks and links."""
    random = Random(seed)
    values = [{"x": x} for x in (-1, 1)]
    scripts = []
    for _ in numbers:
        script = [Action(random.randrange(stagger or gap), "report", values[1])]
        script += [
            Action(int(gap * (0.5 + random.random())), "report", values[random.random() < 0.5])
            for _ in range(duration // gap)
        ]
        scripts.append([*script, Action(gap, "leave")])
    clocks = [Clock()] + [Clock(random.randrange(10**14), random.uniform(-50e-6, 50e-6)) for _ in range(max(numbers))]
    views = [("consistent", tuple(range(len(numbers))))]
    return Schedule(seed, numbers, clocks, scripts, [(delay, delay)] * len(numbers), jitter=0.1, views=views)


def draw(seed: int) -> Schedule:
    """A small schedule in which anything may go wrong that the synchronizer claims to bear."""
    random = Random(seed)
    size = random.choice((1, 2, 2, 2, 3, 3, 3, 4, 5))
    everyone = tuple(range(size))
    layout = random.random()
    numbers = [random.randrange(2)] * size if layout < 0.25 else [random.randrange(3) for _ in everyone]
    delay = random.choice((1, 5, 20, 200)) * MICROSECOND
    pace = random.choice((delay // 4, delay // 2, delay, 4 * delay, 20 * delay, 3 * MILLISECOND))
    bulky, steps = random.random() < 0.2, random.random() < 0.3
    views = [("consistent", everyone)] if random.random() < 0.85 else []
    if not views or random.random() < 0.2:
        views.append(("consistent", _region(random, size)))
    if steps:
        views.append(("step", random.choice((everyone, _region(random, size)))))
    if random.random() < 0.1:
        views.append(("observed", _region(random, size)))
    return Schedule(
        seed,
        numbers,
        [Clock(), _clock(random), _clock(random)],
        [_script(random, 24 // size, pace, bulky, steps) for _ in everyone],
        [(_delay(random, delay), _delay(random, delay)) for _ in everyone],
        jitter=random.choice((0, 0.2, 5)),
        loss=random.choice((0, 0, 0, 0.05, 0.3)),
        service=random.choice((10, 10, delay, 5 * delay)),
        grid=random.choice((10, 10, 10, pace)),
        stalls=[
            Stall(random.randrange(SYNCHRONIZER, size), random.randrange(5 * pace), _pause(random))
            for _ in range(random.choice((0, 0, 1, 2)))
        ],
        batches=random.random() < 0.6,
        obeys_quiet=random.random() < 0.9,
        bulky=bulky,
        memory_limit=random.choice((None, None, None, 0, 1500)),
        views=list(dict.fromkeys(views)),
    )


def _region(random: Random, size: int) -> tuple[int, ...]:
    return tuple(sorted(random.sample(range(size), random.randint(1, size))))


def _clock(random: Random) -> Clock:
    # The extremes are where a bound that is slightly too narrow shows.
    rate = DRIFT * random.choice((-1, 1, random.uniform(-1, 1)))
    share = random.choice((0, 1, random.random()))
    return Clock(random.randrange(-(10**15), 10**15), rate * share, rate * (1 - share), _pause(random))


def _delay(random: Random, typical: int) -> int:
    return random.choice((10, typical, random.randint(10, 2 * typical)))


def _pause(random: Random) -> int:
    return int(10 ** random.uniform(4, 8.2))


def _script(random: Random, most: int, pace: int, bulky: bool, steps: bool) -> list[Action]:
    script = []
    for index in range(random.randint(0, most)):
        gap = _pause(random) if random.random() < 0.04 else int(random.expovariate(1 / pace))
        if steps and random.random() < 0.4:
            script.append(Action(gap, "step"))
            continue
        offered: dict[str, Any] = {"x": random.randint(-2, 2)}
        if bulky:
            offered |= {"vector": [index, gap], "anything": (index, str(gap))}
        script.append(Action(gap, "report", {k: v for k, v in offered.items() if random.random() < 0.7}))
    if random.random() < 0.3:
        script.append(Action(random.randrange(2 * pace), "leave"))
    return script
