"""Draws dependencies and nets for Graphviz and Mermaid. Names appear only as labels, and stay text."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Shape(NamedTuple):
    label: str
    place: bool = False


class Arrow(NamedTuple):
    source: int
    target: int
    label: str = ""
    kind: Literal["normal", "inhibitor", "reset"] = "normal"


@dataclass
class Picture:
    name: str
    shapes: list[Shape] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)


def of_dependencies(name: str, parents: Mapping[str, Iterable[str]]) -> Picture:
    number = {task: index for index, task in enumerate(parents)}
    arrows = [Arrow(number[parent], number[task]) for task in parents for parent in parents[task]]
    return Picture(name, [Shape(task) for task in parents], arrows)


def printable(text: str) -> str:
    """Without the control characters that neither these formats nor XML can hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def dot(picture: Picture) -> str:
    def text(label: str) -> str:
        # Graphviz reads HTML entities even in a quoted string.
        escaped = re.sub(r'["\\]', r"\\\g<0>", printable(label)).replace("&", "&amp;").replace("\n", r"\n")
        return f'"{escaped}"'

    heads = {"normal": "", "inhibitor": " arrowhead=odot", "reset": " arrowhead=normalnormal style=dashed"}
    lines = [f"digraph {text(picture.name)} {{"]
    for number, shape in enumerate(picture.shapes):
        lines.append(f"  n{number} [label={text(shape.label)} shape={'ellipse' if shape.place else 'box'}];")
    for arrow in picture.arrows:
        style = (f" label={text(arrow.label)}" if arrow.label else "") + heads[arrow.kind]
        lines.append(f"  n{arrow.source} -> n{arrow.target}{f' [{style[1:]}]' if style else ''};")
    return "\n".join([*lines, "}\n"])


def mermaid(picture: Picture) -> str:
    def text(label: str) -> str:
        # Mermaid reads HTML, Markdown and icon names in a label, so all punctuation goes by its number.
        escaped = re.sub(r"[^\w \n]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match[0])};", printable(label))
        return '"' + (escaped.replace("\n", "<br>") or " ") + '"'

    links = {"normal": "-->", "inhibitor": "--o", "reset": "-.->"}
    lines = ["flowchart TD"]
    for number, shape in enumerate(picture.shapes):
        lines.append(f"  n{number}([{text(shape.label)}])" if shape.place else f"  n{number}[{text(shape.label)}]")
    for arrow in picture.arrows:
        label = f"|{text(arrow.label)}|" if arrow.label else ""
        lines.append(f"  n{arrow.source} {links[arrow.kind]}{label} n{arrow.target}")
    return "\n".join([*lines, ""])
