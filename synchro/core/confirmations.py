"""Asks quiet members to confirm, reminds them, and says so when consistent states dry up."""

from collections.abc import Callable, Iterable

from synchro.core.builders import Consistent
from synchro.core.events import MILLISECOND, NEVER, SECOND, Ask, Command, Notice, Remind, Silent
from synchro.core.view import View

PATIENCE = MILLISECOND
ASK_EVERY = MILLISECOND // 50
"""The least average time between two questions. Without it, each of N members' reports would cost N."""
ASK_AHEAD = 100
"""How many questions may be asked ahead of that pace."""
SILENT_AFTER = SECOND // 4
NOTICE_AFTER = 5 * SECOND


class _Round:
    def __init__(self, builder: Consistent, view: View) -> None:
        self.builder = builder
        self.view = view
        self.number = 0
        self.began = 0
        self.asked = False
        self.due = NEVER
        self.counts = (0, 0)  # the states seen and missed when one was last seen
        self.dry_since: int | None = None


class Confirmations:
    def __init__(self, emit: Callable[[Command], None], describe: Callable[[list[int]], str], pace: int) -> None:
        self._describe = describe
        self._pace = pace
        self._emit = emit
        self._rounds: list[_Round] = []
        self._unanswered: set[int] = set()
        self._affordable = -NEVER  # when the questions so far will have been paid for
        self._silent: set[int] = set()
        self._told: set[object] = set()
        self.bursting: set[int] = set()
        """Members that will soon send more rows anyway. Asking them would only break up their batches."""
        self.deadline = NEVER

    def follow(self, builder: Consistent, view: View) -> None:
        self._rounds.append(_Round(builder, view))

    def ask(self, members: Iterable[int]) -> int:
        """Asks those of `members` that owe no answer yet, and returns their number."""
        if fresh := set(members) - self._unanswered:
            self._unanswered |= fresh
            self._emit(Ask(tuple(sorted(fresh))))
        return len(fresh)

    def answered(self, member: int) -> None:
        self._unanswered.discard(member)
        self.bursting.discard(member)

    def hurry(self, now: int) -> None:
        """Hurries the rounds that are overdue, ahead of the builders' turn."""
        for each in self._rounds:
            each.builder.hurry |= now >= each.due

    def after(self, now: int, answered: list[int]) -> None:
        """Asks those whom the builders are left waiting for. `answered` have just answered."""
        self.deadline = NEVER
        for each in self._rounds:
            awaited = each.builder.awaited
            if each.view.missed != each.counts[1]:
                self._check_dry(each, now)
            if not awaited:
                each.due = NEVER
                continue
            if each.number != each.builder.rounds:
                each.number, each.asked, each.due = each.builder.rounds, False, self._affordable
            if not each.asked:
                if now >= each.due:
                    each.asked, each.began, each.due = True, now, now + PATIENCE
                    self._ask_and_pay(awaited - self.bursting, now)
            elif now >= each.due:
                self._overdue(each, now)
            elif answered and (again := awaited.intersection(answered)):
                # They answered an earlier question, or too soon: an uncertain row can end in the future.
                if now >= min(each.builder.target, self._affordable):
                    self._ask_and_pay(again, now)
                else:
                    each.due = min(each.due, each.builder.target)
            self.deadline = min(self.deadline, each.due)
        if self._silent:
            self._name_silent({member for each in self._rounds for member in each.builder.awaited & self._silent})

    def _ask_and_pay(self, members: set[int], now: int) -> None:
        if members:
            self._affordable = max(self._affordable, now - ASK_AHEAD * self._pace) + self._pace * self.ask(members)

    def _overdue(self, each: _Round, now: int) -> None:
        awaited, waited = each.builder.awaited, now - each.began
        each.due = now + min(waited, SILENT_AFTER)
        if late := awaited & self._unanswered:
            self._emit(Remind(tuple(sorted(late))))
        self._ask_and_pay(awaited, now)
        if waited >= SILENT_AFTER:
            self._name_silent(self._silent | late)
        if waited >= NOTICE_AFTER and (untold := late - self._told):
            self._told |= untold
            self._emit(
                Notice(
                    f"consistent states have been waiting {waited / SECOND:.0f} s for "
                    f"{self._describe(sorted(untold))}, which may be out of reach, or in native code that holds "
                    "the GIL; they go on when it answers"
                )
            )

    def _name_silent(self, silent: set[int]) -> None:
        if silent != self._silent:
            self._silent = silent
            self._emit(Silent(tuple(sorted(silent))))

    def _check_dry(self, each: _Round, now: int) -> None:
        view = each.view
        if view.seen != each.counts[0] or each.dry_since is None:
            each.dry_since = now
        elif now - each.dry_since >= NOTICE_AFTER and view not in self._told:
            self._told.add(view)
            names = ", ".join(attachment.predicate.name for attachment in view.attachments)
            self._emit(
                Notice(
                    f"no state has been certain for {NOTICE_AFTER // SECOND} s, so {names} is not being "
                    "called: reports follow each other more closely than the clocks can tell; "
                    "run `synchro doctor`"
                )
            )
        each.counts = (view.seen, view.missed)
