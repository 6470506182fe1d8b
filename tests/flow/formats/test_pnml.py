"""PNML: the round trip, the features beyond the published files, and what is refused."""

import pytest

from synchro.flow.formats import FormatError, load, pnml
from synchro.flow.formats.structure import structure


def test_round_trip(answers, write):
    for path in answers("pnml"):
        net = structure(load(path))
        assert structure(load(write({"again.pnml": pnml.write(net)}))) == net, path


NET = """\
<pnml xmlns="http://www.pnml.org/version-2009/grammar/pnml"><net id="n"><page id="one">
<place id="p"><name><text>café &lt;&amp;&gt;</text></name>\
<initialMarking><value>Default,3</value></initialMarking></place>
<transition id="t"><name><text>go</text></name></transition><transition id="u"><name><text>go</text></name></transition>
<arc id="1" source="p" target="t"><inscription><text> 2 </text></inscription></arc>
<page id="two"><referencePlace id="r" ref="p"/><place id="q"/><arc id="2" source="t" target="q"/>
<arc id="3" source="r" target="u"><type value="inhibitor"/></arc>
<arc id="4" source="q" target="u"><arctype><text>reset</text></arctype></arc></page>
</page></net></pnml>"""


@pytest.mark.parametrize(
    "data",
    [
        NET.encode(),
        NET.replace("\n", "\r\n").encode("utf-8-sig"),
        NET.encode("utf-16"),
        b'<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE pnml>' + NET.encode("latin-1"),
    ],
    ids=["plain", "Windows", "UTF-16", "Latin-1"],
)
def test_pages_references_and_kinds_of_arc(write, data):
    net = load(write({"x.PNML": data}))
    t, u = net.transitions.values()
    assert net.places == {"café <&>": (None,) * 3, "q": ()}
    assert (t.name, t.takes, t.routes) == ("go (t)", ["café <&>"] * 2, {"done": ["q"]})
    assert (u.name, u.unless, u.resets) == ("go (u)", ["café <&>"], ["q"])
    again = structure(load(write({"y.pnml": pnml.write(structure(net))})))
    assert again == structure(net)


SAVED = """\
<pnml><net id="net"><page id="page">
<place id="p0"><toolspecific tool="synchro" version="1"><end/></toolspecific></place>
<place id="p1"><toolspecific tool="synchro" version="1"><failure/></toolspecific></place><place id="p2"/>
<transition id="t0"><toolspecific tool="synchro" version="1"><last/></toolspecific></transition>
</page></net></pnml>"""


def test_the_marks_of_version_1(write):
    net = pnml.read(write({"x.pnml": SAVED}))
    assert (net.ends, list(net.failures), net.transitions["t0"].last) == ({"p0"}, ["p1"], True)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<pnml ", f'<!DOCTYPE pnml [<!ENTITY e0 "ha">{LAUGHS}]><pnml a="&e12;" ', "line 1: defines an XML entity"),
        ("<pnml ", '<!DOCTYPE pnml [<!ENTITY e SYSTEM "x.pnml">]><pnml ', "line 1: defines an XML entity"),
        ("<pnml ", '<?xml version="1.0" encoding="nope"?><pnml ', "cannot be decoded"),
        ("</net>", "", "line 8: is not valid XML"),
        ("</net>", "</net><net/>", "must hold one net"),
        ('<page id="two">', "<page>" * 1000, "line 5: elements are nested more than"),
        ('target="q"', 'target="qq"', 'line 5: target "qq" is no node; did you mean "q"'),
        ('target="q"', 'target="u"', "line 5: the arc joins two transitions"),
        ('id="q"', 'id="p"', 'line 5: the id "p" is used twice'),
        ('ref="p"', 'ref="r"', "line 5: the references form a circle"),
        (" 2 ", "2.5", "line 4: inscription must be a whole number"),
        (" 2 ", "9999999999", "line 4: .* outside the limits"),
        ("inhibitor", "transfer", 'line 6: an arc of type "transfer"'),
        ('<place id="q"/>', '<place id="q"><hlinitialMarking/></place>', "line 5: the net is coloured"),
        ('<place id="q"/>', '<place id="q"><capacity><value>2</value></capacity></place>', "line 5: the capacity"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(write, old, new, message):
    with pytest.raises(FormatError, match=f"x.pnml.*{message}"):
        load(write({"x.pnml": NET.replace(old, new)}))
