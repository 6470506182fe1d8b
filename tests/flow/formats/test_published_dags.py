"""The published DAGs, run with stand-ins for the programs that they name."""

import re
import shutil

import pytest

ECHO = 'echo "$@"'
TRACED = 'echo "$@" >> "$TRACE"'
BRACKETS = "printf '<%s>' \"$@\""


@pytest.fixture
def published(shared, write, flow, tmp_path):
    """Runs a copy of a DAG's folder. Each program is given as its shell script."""

    def run(name, programs=None, status=0, *options):
        source = shared / "dagman" / name
        files = [path for path in source.parent.rglob("*") if path.is_file()]
        write({path.relative_to(source.parent): path.read_bytes() for path in files})
        for path in tmp_path.rglob("*.sub"):
            # Three lines are for their authors' machines alone.
            text = path.read_text().replace("= /err", "= err/").replace("/squid/blast2.2.29/bin/makeblastdb", "/bin/sh")
            path.write_text(text.replace("arguments  = 60", "arguments = 0"))
        if programs:
            write({name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
        flow("run", source.name, "--dir", "run", "--slots", 2, *options).finish(status)
        return lambda name: (tmp_path / name).read_text()

    return run


def states(text):
    return " ".join(name + state for name, state in re.findall(r'Node = "(\w+)";\s+NodeStatus = (\d)', text))


DIAMOND = {
    "random.condor": "echo 42",
    "half.condor": "read n; echo $((n / 2))",
    "sum.condor": "echo $(($(cat $1) + $(cat $2)))",
}


def test_diamond(published):
    assert published("htcondor-example/diamond.dag", DIAMOND)("D.out") == "42\n"


@pytest.mark.parametrize(("launcher", "jobs"), [("slurm:poll=0.2", 2), ("pilot:poll=0.2", 1)])
def test_on_slurm(published, slurm, trace, launcher, jobs):
    programs = {
        "job1/job1.sh": "echo ${SLURM_JOB_ID:+5} > data.csv",
        "job2/verify.sh": 'echo "script ${SLURM_JOB_ID:-here}" >> "$TRACE"',
        "job2/job2.sh": "cat data.csv",
    }
    read = published("osg-tutorial/PreScript/sum.dag", programs, 0, "--launcher", launcher)
    assert (read("job2/out/job2.out"), trace(), len(slurm.submitted())) == ("5\n", ["script here"], jobs)


def test_tutorial_diamond(published, tmp_path):
    published("osg-tutorial/diamond.dag")
    assert {path.stem for path in (tmp_path / "SleepJob/out").iterdir()} == {"TOP", "LEFT", "RIGHT", "BOTTOM"}


def test_tutorial_post_script(published):
    programs = {
        "job1/job1.sh": "printf '1\\nx\\n' > data.csv; exit 1",
        "job1/filter.sh": "grep -v x ../data.csv > ../filtered_data.csv",
        "job2/job2.sh": "cat filtered_data.csv",
    }
    assert published("osg-tutorial/PostScript/sum.dag", programs)("job2/out/job2.out") == "1\n"


def test_tutorial_rescue(published, flow, tmp_path):
    read = published("osg-tutorial/RescueDAG/diamond.dag", None, 1)
    assert sorted(read("diamond.dag.rescue001").splitlines()[1:]) == ["DONE LEFT", "DONE TOP"]
    (tmp_path / "right/ls.sub").write_text(read("right/ls.sub").replace("-lz", "-la"))
    shutil.rmtree(tmp_path / "top/out")
    flow("resume", "run").finish()
    assert "ls.sub" in read("bottom/out/BOTTOM.out")
    assert not (tmp_path / "top/out").exists()


def test_tutorial_retry(published, tmp_path):
    published("osg-tutorial/Retry/retry.dag", {"fragile/fragile.sh": "echo $1; test $1 = 2"})
    assert sorted(path.read_text() for path in (tmp_path / "fragile/out").iterdir()) == ["0\n", "1\n", "2\n"]


def test_tutorial_splice(published, tmp_path):
    published("osg-tutorial/Splice/spliced.dag")
    assert len(list((tmp_path / "run/attempts").iterdir())) == 12


def test_tutorial_sub_dag(published, write):
    write({"echo.sub": "executable = /bin/echo\narguments = $(JOB)\noutput = echo/$(JOB).txt\nqueue"})
    programs = {"split.py": "printf 'JOB %s echo.sub\\n' a b > my_subdag.dag", "recombine.sh": "cat *.txt"}
    assert published("osg-tutorial/SubDAG/sample.dag", programs)("out/recombine.out") == "a\nb\n"


def test_tutorial_variables(published):
    read = published("osg-tutorial/VARS/diamond.dag", {"message.sh": 'f=message.$1.$3.txt; shift 3; echo "$@" > $f'})
    assert read("output_messages/message.job1.0.txt") == "Thanks RCFs for your hard work!!\n"
    assert read("output_messages/message.job3.1.txt") == "No message provided.\n"


def test_blast(published, write):
    write(
        {"genome-list.txt": "g1\ng2\n", "g1": "a\n", "g2": "b\n", "b.sub": "shell = cat $(JOB).db > $(JOB).hit\nqueue"}
    )
    programs = {
        "make-combos.py": "cp genome-list.txt blast-combos.txt",
        "makedb.sh": "tr a-z A-Z < $1 > $1.db",
        "make-blast-dag.py": "sed 's/.*/JOB & b.sub/' $1 > blast.dag",
        "combine-cat.sh": "cat *.hit > all",
    }
    assert published("blast-dagman/blast-chtc.dag", programs)("all") == "A\nB\n"


@pytest.fixture
def condor(published):
    """One of HTCondor's own tests, whose files all start alike."""

    def run(name, programs=None, status=0):
        programs = {
            key if key.startswith("x_") else f"job_dagman_{key}": text for key, text in (programs or {}).items()
        }
        read = published(f"htcondor-tests/job_dagman_{name}.dag", programs, status)
        return lambda name: read(f"job_dagman_{name}")

    return run


MONITOR = {"x_dagman_retry-monitor.pl": f"{TRACED}; exit $1"}


def test_abort(condor, trace):
    read = condor("abort-A", MONITOR)
    assert (states(read("abort-A.status")), trace()) == ("A5 B5 C6 D0", ["5"])


def test_abort_with_a_final_node(condor):
    programs = {
        **MONITOR,
        "x_echostring.pl": ECHO,
        "abort-final-A-node-sleep.pl": "sleep 600",
        "abort-final-A-nodeE-pre.pl": "test $1 = 1",
        "abort-final-A-nodeE.pl": f"{ECHO}; exit $2",
    }
    read = condor("abort-final-A", programs, 1)
    assert states(read("abort-final-A.status")) == "A5 B5 C26 C6 D0 E6"
    assert read("abort-final-A-nodeE.out") == "E 1 0 1\n"


def test_final_node_after_success(condor, trace):
    read = condor("final-A", {"final-A-node.pl": TRACED, "final-A-script.pl": TRACED})
    done = [f"OK done with A_{name} 0 0 0" for name in "ABC"]
    assert trace() == [*done[:2], "A_C Pre 0 0 0", done[2], "A_C Post 0 0 0"]
    assert read("final-A.dag.jobstate.log").endswith("DAGMAN_FINISHED 0 ***\n")


def test_final_node_after_failure(condor, trace):
    read = condor("final-B", {"final-B-node.pl": f"{TRACED}; exit $2", "final-B-script.pl": f"{TRACED}; exit $5"}, 1)
    assert trace()[2:] == ["B_C Pre 2 1 0", "FAILED done with B_C 1 2 1", "B_C Post 2 1 1"]
    assert read("final-B.dag.rescue001").splitlines()[1:] == ["DONE B_A"]


@pytest.mark.parametrize(("name", "tries"), [("retry", 2), ("unlessexit", 1)])
def test_retries(condor, trace, name, tries):
    condor(name, {**MONITOR, "x_dagman_node-ret.pl": "exit 3"}, 1)
    assert trace() == ["3"] * tries


def test_variables(condor):
    read = condor("vars", {"vars-node.pl": BRACKETS, "vars-retry.pl": f"{BRACKETS}; test $2 = 3"})
    signs = "<!@#$%^&*()_-=+=[]{}?>"
    expected = {
        "XNodeA": f"<XNodeA><Alberto Contador><Andy\tSchleck><Lance_Armstrong>{signs}",
        "NodeBY": '<NodeBY><NodeA><Greg"_LeMond><\\Laurent_Fignon><Pedro_Delgado><>',
        "ZNodeCZ": "<ZNodeCZ><NodeA><Andreas_Kloden><Carlos_Sastre>",
        "NodeD": f'<NodeD><NodeB,NodeC><Lance_Armstrong><Andreas"_Kloden><\\Ivan_Basso>{signs}',
        "NodeE": "<NodeE><NodeD><bob><X0>",
        "NodeF": "<NodeF><3><3>",
        "NodeG": "<Vincenzo 'The Shark' Nibali><Bernard \"The Badger\" Hinault>",
    }
    assert {name: read(f"vars-{name}.out") for name in expected} == expected


def test_cycle(condor, trace):
    condor("cycle-A", {"x_sleep.pl": TRACED}, 2)
    assert trace() == []


def test_splices(condor, tmp_path):
    assert condor("splice-B")("splice-B.dot").count("->") == 16
    assert len([*tmp_path.glob("B_?.out"), *tmp_path.glob("B_S?+?.out")]) == 20


def test_sub_dags(condor, trace, tmp_path):
    condor("subdag-A-upper", {"subdag-A-lower-nodeA-pre.pl": TRACED, "subdag-A-lower-nodeA-post.pl": TRACED})
    assert (trace(), len(list(tmp_path.glob("job_dagman_subdag-*.out")))) == (["", "0"], 13)


def test_pre_skip(condor, trace, tmp_path):
    condor("pre_skip-A", {"pre_skip-A_A.sh": "exit 2", "pre_skip-A_B.sh": f"{TRACED}; exit 1"}, 1)
    assert (trace(), list(tmp_path.glob("job_dagman_pre_skip*.out"))) == ([""], [])
