"""Reads and writes place/transition nets as PNML: the ISO standard, and the dialects of WoPeD, ProM, pm4py and PIPE."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, indent, tostring
from xml.parsers import expat

from synchro.core.errors import suggest
from synchro.flow.formats.drawing import printable
from synchro.flow.formats.source import Where, contents, quoted
from synchro.flow.formats.structure import Structure
from synchro.flow.net import DONE, Net, Transition

MAX_TOKENS = 10_000_000
"""Initial tokens and arc weights, all added up."""
MAX_DEPTH = 200

_GRAMMAR = "http://www.pnml.org/version-2009/grammar/"
_TOOL = {"tool": "synchro", "version": "1"}
_NODES = ("place", "transition", "referencePlace", "referenceTransition")


def _parse(path: str) -> Element:
    """Drops the namespaces, and gives each element its line as the attribute " line"."""
    parser, builder, depth = expat.ParserCreate(namespace_separator=" "), TreeBuilder(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            raise Where(path, parser.CurrentLineNumber).error(f"elements are nested more than {MAX_DEPTH} deep")
        builder.start(tag.rpartition(" ")[2], attributes | {" line": str(parser.CurrentLineNumber)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(" ")[2])

    def entity(*_: object) -> None:
        raise Where(path, parser.CurrentLineNumber).error("defines an XML entity, which PNML has no use for")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, entity
    try:
        parser.Parse(contents(Path(path)), True)
    except expat.ExpatError as error:
        raise Where(path, error.lineno).error(f"is not valid XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:
        raise Where(path).error(f"cannot be decoded: {error}") from None
    return builder.close()


def _label(element: Element, tag: str) -> str:
    label = element.find(tag)
    if label is None:
        return ""
    return (label.findtext("text") or label.findtext("value") or label.get("value") or label.text or "").strip()


def _members(page: Element) -> Iterator[Element]:
    """The <net> inside a page, where WoPeD keeps a sub-process, stays one transition."""
    for element in page:
        if element.tag == "page":
            yield from _members(element)
        else:
            yield element


def _marked(element: Element, tag: str) -> bool:
    return element.find(f"toolspecific[@tool='synchro']/{tag}") is not None


class _Reader:
    def __init__(self, path: str, root: Element) -> None:
        self.path, self.total = path, 0
        self.nodes: dict[str, Element] = {}
        self.arcs: list[Element] = []
        for element in _members(root):
            if element.tag == "arc":
                self.arcs.append(element)
            elif element.tag in _NODES:
                if not (key := element.get("id")):
                    raise self.at(element).error(f'the {element.tag} has no "id"')
                if self.nodes.setdefault(key, element) is not element:
                    raise self.at(element).error(f"the id {quoted(key)} is used twice")
        real = [element for element in self.nodes.values() if element.tag in _NODES[:2]]
        self.places = self._named([element for element in real if element.tag == "place"])
        self.transitions = self._named([element for element in real if element.tag == "transition"])

    def at(self, element: Element) -> Where:
        return Where(self.path, int(element.attrib[" line"]))

    @staticmethod
    def _named(elements: list[Element]) -> dict[Element, str]:
        """A node goes by its name, with its id added if others have that name too."""
        names = {element: _label(element, "name") or element.attrib["id"] for element in elements}
        counts = Counter(names.values())
        for element, name in names.items():
            if counts[name] > 1:
                while name in counts:
                    name += f" ({element.attrib['id']})"
                names[element], counts[name] = name, 1
        return names

    def node(self, element: Element, attribute: str) -> Element:
        for _ in range(MAX_DEPTH):
            if (key := element.get(attribute, "")) not in self.nodes:
                raise self.at(element).error(f"{attribute} {quoted(key)} is no node{suggest(key, self.nodes)}")
            element, attribute = self.nodes[key], "ref"
            if element.tag in _NODES[:2]:
                return element
        raise self.at(element).error("the references form a circle")

    def count(self, element: Element, tag: str, default: int) -> int:
        # PIPE writes the colour before the number, even where there is only one.
        text = _label(element, tag).removeprefix("Default,")
        count = self.at(element).whole(text, tag, 0, MAX_TOKENS) if text else default
        self.total += count
        if self.total > MAX_TOKENS:
            raise self.at(element).error(f"tokens and arc weights add up to more than the limit of {MAX_TOKENS:,}")
        return count

    def net(self, name: str) -> Net:
        net = Net(name, {name: (None,) * self.count(each, "initialMarking", 0) for each, name in self.places.items()})
        arcs: dict[Element, dict[str, list[str]]] = {
            each: {"takes": [], "gives": [], "inhibitor": [], "reset": [], "read": []} for each in self.transitions
        }
        for arc in self.arcs:
            source, target = self.node(arc, "source"), self.node(arc, "target")
            if source.tag == target.tag:
                raise self.at(arc).error(f"the arc joins two {source.tag}s")
            place, transition = (source, target) if source.tag == "place" else (target, source)
            kind = (_label(arc, "arctype") or _label(arc, "type") or arc.get("type") or "normal").lower()
            weight = self.count(arc, "inscription", 1)
            if kind == "normal":
                kind = "takes" if place is source else "gives"
            elif kind not in ("inhibitor", "reset", "read") or weight != 1:
                raise self.at(arc).error(f"an arc of type {quoted(kind)} and weight {weight} is not supported")
            arcs[transition][kind] += [self.places[place]] * weight
        for each, name in self.transitions.items():
            takes, gives, unless, resets, reads = arcs[each].values()
            last = _marked(each, "last")
            net.add(Transition(name, takes, {DONE: gives}, reads=reads, unless=unless, resets=resets, last=last))
        for each, name in self.places.items():
            if (capacity := self.count(each, "capacity", 0)) > 0:
                raise self.at(each).error(f"the capacity of {capacity} is not supported; model it by a second place")
            if _marked(each, "failure"):
                net.failures[name] = name
        return net


def read(path: str | os.PathLike[str]) -> Net:
    """Tokens may rest in the final marking if the file has one, and otherwise in places that no arc leaves."""
    root, where = _parse(str(path)), Where(str(path))
    if root.tag != "pnml":
        raise where.error(f"is not PNML: it starts with <{root.tag}>")
    if len(nets := root.findall("net")) != 1:
        raise where.error(f"must hold one net, and has {len(nets)}")
    reader = _Reader(str(path), nets[0])
    for element in root.iter():
        if element.tag in ("hlinitialMarking", "hlinscription"):
            raise reader.at(element).error("the net is coloured; unfold it to a place/transition net")
    if not reader.places:
        raise where.error("has no places")
    net = reader.net(_label(nets[0], "name") or Path(path).stem)
    finals = [each for each in nets[0].iterfind("finalmarkings/marking/place") if each.findtext("text", "").strip("0 ")]
    ends = {reader.node(each, "idref") for each in finals}
    net.ends = {name for each, name in reader.places.items() if each in ends or _marked(each, "end")}
    if not net.ends:
        net.ends = set(net.places).difference(*((*each.takes, *each.reads) for each in net.transitions.values()))
        net.ends -= net.failures.keys()
    return net


def _text(parent: Element, tag: str, text: object) -> None:
    SubElement(SubElement(parent, tag), "text").text = printable(str(text))


def _node(page: Element, tag: str, key: str, name: str, marks: dict[str, bool]) -> Element:
    element = SubElement(page, tag, id=key)
    _text(element, "name", name)
    if any(marks.values()):
        SubElement(element, "toolspecific", _TOOL).extend([Element(mark) for mark in marks if marks[mark]])
    return element


def write(net: Structure) -> str:
    root = Element("pnml", xmlns=_GRAMMAR + "pnml")
    element = SubElement(root, "net", id="net", type=_GRAMMAR + "ptnet")
    _text(element, "name", net.name)
    page = SubElement(element, "page", id="page")
    for number, name in enumerate(net.places):
        place = _node(page, "place", f"p{number}", name, {"end": number in net.ends, "failure": number in net.failures})
        if net.tokens[number]:
            _text(place, "initialMarking", net.tokens[number])
    arcs: list[tuple[str, str, str, object]] = []
    for number, move in enumerate(net.moves):
        _node(page, "transition", key := f"t{number}", move.name, {"last": move.last})
        arcs += [(f"p{place}", key, "inscription", weight) for place, weight in move.takes.items()]
        arcs += [(key, f"p{place}", "inscription", weight) for place, weight in move.gives.items()]
        arcs += [(f"p{place}", key, "arctype", "inhibitor") for place in move.unless]
        arcs += [(f"p{place}", key, "arctype", "reset") for place in move.resets]
    for number, (source, target, tag, text) in enumerate(arcs):
        arc = SubElement(page, "arc", id=f"a{number}", source=source, target=target)
        if text != 1:
            _text(arc, tag, text)
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"
