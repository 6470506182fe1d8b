"""Lays a sheet out for a terminal of a given size."""

import math

from rich.cells import cell_len
from rich.text import Text

from synchro.view.sheet import Sheet, Table, tone, urgency
from synchro.view.text import label

_STYLES = {"bad": "red", "warning": "yellow", "active": "green", "pending": "dim", "done": "blue", "dropped": "magenta"}
_MARKS = {"bad": "x", "warning": "o", "active": "█", "pending": "·", "done": "▒", "dropped": "-"}
"""They differ in shape too, for a terminal without colour."""
_GAP = "  "
_WIDEST = 32
_BAR = 8
_MAP_FROM, _MAP_LINES = 17, 4


def lines(sheet: Sheet, width: int, height: int, scroll: int = 0) -> tuple[list[Text], int]:
    """At most `height` lines, and how far the last table is really scrolled."""
    status = (f" {sheet.status} ", f"bold reverse {_STYLES[tone(sheet.status)]}")
    top = [Text.assemble(status, " ", (sheet.name, "bold"), _GAP, (sheet.kind, "dim"))]
    top += _wrapped([Text.assemble((f"{name} ", "dim"), (value, "bold")) for name, value in sheet.facts], width)
    if len(sheet.states) >= _MAP_FROM or (sheet.counts and not sheet.states):
        top += [Text(), *_overview(sheet, width)]
    if sheet.failure:
        top += [Text(), *(Text(line, "red") for line in sheet.failure[-max(2, height // 4) :])]
    rooms = _share(height - len(top), [len(table.rows) + bool(table.more) + 2 for table in sheet.tables])
    for table, room in zip(sheet.tables, rooms, strict=True):
        first = 0
        if table is sheet.tables[-1]:
            first = scroll = max(0, min(scroll, len(table.rows) - (room - 3) if len(table.rows) > room - 2 else 0))
        if room > 2:
            top += [Text(), *_table(table, width, room - 2, first)]
    for line in top:
        line.truncate(width, overflow="ellipsis")
    return top[:height], scroll


def _wrapped(pieces: list[Text], width: int) -> list[Text]:
    wrapped: list[Text] = []
    for piece in pieces:
        if wrapped and wrapped[-1].cell_len + 3 + piece.cell_len <= width:
            wrapped[-1] += Text("   ") + piece
        else:
            wrapped.append(piece)
    return wrapped


def _mark(state: str, count: int = 1) -> Text:
    return Text.assemble((_MARKS[tone(state)] * count, _STYLES[tone(state)]))


def _overview(sheet: Sheet, width: int) -> list[Text]:
    """A map of the members, or else a bar of the counts; then its key."""
    counts = {state: sheet.counts[state] for state in sorted(sheet.counts, key=urgency) if sheet.counts[state]}
    key = [_mark(state) + Text(f" {count:,} {state}") for state, count in counts.items()]
    if not sheet.states:
        room, total = width - len(counts), sum(counts.values())
        order = sorted(counts, key=lambda state: (tone(state) == "pending", -urgency(state)))
        return [Text().join(_mark(each, 1 + room * counts[each] // total) for each in order), *_wrapped(key, width)]
    margin = len(str(len(sheet.states)))
    across = max(10, (width - margin - 1) // 10 * 10)
    group = math.ceil(len(sheet.states) / (across * _MAP_LINES))
    worst = [min(sheet.states[at : at + group], key=urgency) for at in range(0, len(sheet.states), group)]
    drawn = [
        Text.assemble((f"{at * group:>{margin}} ", "dim"), *map(_mark, worst[at : at + across]))
        for at in range(0, len(worst), across)
    ]
    return drawn + _wrapped(key + [Text.assemble((f"{group} to a cell", "dim"))] * (group > 1), width)


def _share(room: int, wishes: list[int]) -> list[int]:
    """Small wishes are met in full, and the large ones share the rest."""
    granted = [0] * len(wishes)
    for served, index in enumerate(sorted(range(len(wishes)), key=wishes.__getitem__)):
        granted[index] = max(0, min(wishes[index], room // (len(wishes) - served)))
        room -= granted[index]
    return granted


def _table(table: Table, width: int, room: int, first: int) -> list[Text]:
    total = len(table.rows) + table.more
    rows = table.rows[first : first + room - (total > room > 1)]
    grid = [[Text(label(name, _WIDEST)), *map(Text, cells)] for name, *cells in [table.columns, *rows]]
    left = [index in table.left for index in range(len(table.columns))]
    if table.state is not None:
        for cells in grid[1:]:
            cells[table.state].stylize(_STYLES[tone(cells[table.state].plain)])
        if table.bars:
            left.insert(table.state + 1, True)
            for cells, bar in zip(grid, [Text("load"), *map(_bar, table.bars[first:][: len(rows)])], strict=True):
                cells.insert(table.state + 1, bar)
    widths = [min(_WIDEST, max(cell_len(cell.plain) for cell in column)) for column in zip(*grid, strict=True)]
    fitting = 1  # a number that is cut off would mislead, so a column is shown whole or not at all
    while fitting < len(widths) and sum(widths[: fitting + 1]) + len(_GAP) * fitting <= width:
        fitting += 1
    spare = width - sum(widths[:fitting]) - len(_GAP) * fitting
    if fitting < len(widths) and left[fitting] and spare >= 8:
        widths[fitting], fitting = spare, fitting + 1
    elif fitting == len(widths) and left[-1]:
        widths[-1] += spare + len(_GAP)
    drawn = []
    for cells in grid:
        for cell, size, is_left in zip(cells, widths, left, strict=True):
            cell.truncate(size, overflow="ellipsis")
            cell.align("left" if is_left else "right", size)
        drawn.append(Text(_GAP).join(cells[:fitting]))
        drawn[-1].rstrip()
    if fitting < len(widths):
        drawn[0].append(" »" * (drawn[0].cell_len + 2 <= width))
    drawn[0].stylize("bold cyan")
    if len(rows) < min(total, room):
        drawn.append(Text(f"{table.title.lower()} {first + 1:,} to {first + len(rows):,} of {total:,}", "dim"))
    return drawn


def _bar(share: float) -> Text:
    filled = math.ceil(share * _BAR)
    return Text.assemble(("━" * filled, "green"), ("·" * (_BAR - filled), "dim"))
