from types import SimpleNamespace

import pytest

from synchro.flow.reader import Run


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs or resumes a flow in this process, on the resources of a TOML text. An activity may edit r.toml."""
    monkeypatch.chdir(tmp_path)

    def run(flow, resources=None, resume=False, **settings):
        if resources:
            (tmp_path / "r.toml").write_text(resources)
            settings["resources"] = "r.toml"
        result = (flow.resume if resume else flow.run)("run", check=False, quiet=True, **settings)
        tried = {name: each.attempts for name, each in Run("run").activities.items() if each.attempts}
        where = {name: [each.resource for each in attempts] for name, attempts in tried.items()}
        return SimpleNamespace(result=result, ok=result.ok, errors=result.errors, attempts=tried, where=where)

    return run
