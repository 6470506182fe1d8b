"""Reads the file that a DAG names with CONFIG."""

from pathlib import Path

from synchro.flow.formats.dagman import submit
from synchro.flow.formats.dagman.dag import Dag
from synchro.flow.formats.dagman.macros import Macros
from synchro.flow.formats.source import Where, lines


def configure(dag: Dag, path: Path) -> None:
    """Takes the settings that change a result. The others tune HTCondor's own daemons."""
    macros = Macros(path.parent, Where(str(path)))
    for queue in submit.statements(lines(path), macros):
        raise queue.where.error('a configuration file cannot have "queue"')

    def flag(name: str, default: bool) -> bool:
        return submit.truth(macros.get(name), macros, macros.where(name)) if name in macros else default

    def count(name: str) -> int:
        return macros.where(name).whole(macros.get(name) or "0", name.upper())

    dag.always_run_post = flag("dagman_always_run_post", False)
    dag.append_variables = flag("dagman_default_append_vars", False)
    dag.auto_rescue = flag("dagman_auto_rescue", True)
    dag.max_jobs = count("dagman_max_jobs_submitted")
    dag.max_scripts = {part: count(f"dagman_max_{part.lower()}_scripts") for part in ("PRE", "POST")}
    for name, default in {
        "dagman_node_job_failure_tolerance": False,
        "dagman_remove_job_list_on_failure": True,
    }.items():
        if flag(name, default) != default:
            raise macros.where(name).error(f"{name.upper()} is not supported")
