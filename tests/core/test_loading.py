"""Which predicates a module or a file gives."""

import pytest

from synchro import SynchroError
from synchro.predicates import converged
from synchro.system.sources import as_sources, load


def test_a_module_gives_its_public_predicates_but_not_one_imported_to_be_copied(tmp_path):
    (tmp_path / "borrowed_rules.py").write_text(
        "import synchro\n@synchro.predicate\ndef borrowed(state, control): ...\n"
    )
    (tmp_path / "rules.py").write_text(
        "from borrowed_rules import borrowed\n"
        "from synchro.predicates import all_of\n"
        "left = borrowed.using(region=[0])\n"
        "stop = all_of('x', 'stop')\n"
        "right = stop.using(region=[1])\n"
        "_hidden = all_of('y', 'stop')\n"
    )
    found = load(as_sources([tmp_path / "rules.py", str(tmp_path / "rules.py")]))
    assert [(each.name, each.region) for each in found] == [
        ("borrowed", (0,)),
        ("all_of", None),
        ("all_of", (1,)),
    ]


def test_what_is_not_a_predicate_is_refused(tmp_path):
    (tmp_path / "empty.py").write_text("def unmarked(state, control): ...")
    with pytest.raises(SynchroError, match="holds no predicate"):
        load(as_sources(tmp_path / "empty.py"))
    with pytest.raises(FileNotFoundError, match="no predicate file"):
        as_sources(tmp_path / "absent.py")
    with pytest.raises(TypeError, match=r"function of \(state, control\)"):
        as_sources([lambda state: None])
    with pytest.raises(TypeError, match='did you mean "signals"'):
        converged().using(signal="halt")
