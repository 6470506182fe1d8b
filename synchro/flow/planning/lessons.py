"""What the end of an attempt means for the choices that are still to be made."""

from collections import Counter

from synchro.flow.planning.dispatching import Dispatcher, Slot
from synchro.flow.planning.history import Ledger, Tally
from synchro.flow.planning.matching import Matcher, Step
from synchro.flow.work import Outcome
from synchro.system.failure import CHECKPOINTED

SUSPICION = 300
"""Seconds for which activities that have a choice avoid a resource that seems broken."""
STRIKES = 2
"""It seems so when it refuses or loses a job, or when so many in a row fail there and then succeed elsewhere."""


class Lessons:
    def __init__(self, matcher: Matcher, dispatcher: Dispatcher, ledger: Ledger) -> None:
        self._matcher, self._dispatcher, self._ledger = matcher, dispatcher, ledger
        self._strikes: Counter[str] = Counter()
        self._refused: dict[tuple[str, float], list[tuple[Step, str, str]]] = {}

    def draw(self, step: Step, slot: Slot, outcome: Outcome, seconds: float, now: float) -> bool:
        """Says whether the activity has another way left, so that the attempt does not count."""
        matcher, resource = self._matcher, slot.resource
        if outcome.event == "refused":
            self._turned_away(step, slot, f"it was {outcome.error}", now)
            return True
        if outcome.event in ("evicted", "unknown"):
            self._suspect(resource.name, now)
        if outcome.cancelled or outcome.status == CHECKPOINTED:
            return False
        if not (way := step.way(slot.option.implementation)).traced:
            tally = Tally(way.kind, resource.filed_as, now, outcome.ok, not outcome.ok, seconds * outcome.ok)
            matcher.predictor.learn(tally, now)
            self._ledger.file(way.kind, resource.filed_as, seconds, outcome.ok)
        if outcome.ok:
            self._strikes[resource.name] = 0
            for name in step.shunned - {resource.name}:
                self._strikes[name] += 1
                if self._strikes[name] >= STRIKES:
                    self._suspect(name, now)
            return False
        step.shunned |= {resource.name}
        if outcome.event in (None, "error") and len(step.ways) > 1:
            step.barred[None, slot.option.implementation] = f"it has failed: {outcome.error}"
            if matcher.options(step):
                return True
        step.barred.clear()
        return False

    def _turned_away(self, step: Step, slot: Slot, reason: str, now: float) -> None:
        """If the next plan has no place for it either, its failure gives this reason."""
        if step.affinity:
            self._matcher.unsettle(step.affinity)
        refused = [(step, slot.resource.name, reason)]
        if step.together:
            # Unless all were refused, the fault lay with a member and not with the resource.
            refused += self._refused.pop((step.together, slot.start), [])
            if len(refused) < len(self._dispatcher.gangs[step.together]):
                self._refused[step.together, slot.start] = refused
                return
        for each, resource, why in refused:
            each.barred |= {(resource, way.implementation): why for way in each.ways}
            self._suspect(resource, now)

    def _suspect(self, resource: str, now: float) -> None:
        if self._matcher.suspect.get(resource, 0) < now:
            self._dispatcher.upset()
        self._matcher.suspect[resource] = now + SUSPICION
