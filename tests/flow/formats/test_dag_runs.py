"""DAGMan's rules for nodes, by running DAGs. Each program leaves a line: its name, its exit status, and more."""

import itertools

import pytest

FILES = {
    "step": '#!/bin/sh\necho "$@" >> "$TRACE"\nexit $2\n',
    "s": "executable = step\narguments = $(JOB) $(status:0) $(more)\nqueue\n",
    # Fails until there is a file of the node's name.
    "needy": "#!/bin/sh\ntest -e $1\nexec ./step $1 $?\n",
    "n": "executable = needy\narguments = $(JOB)\nqueue\n",
    # Runs until there is a file "go".
    "slow": "#!/bin/sh\n./step $1 0\nwhile [ ! -e go ]; do sleep 0.02; done\n",
    "w": "executable = slow\narguments = $(JOB)\nqueue\n",
    # Fails once another has started to wait.
    "late": '#!/bin/sh\nuntil grep -q W "$TRACE"; do sleep 0.02; done\nexec ./step $1 $2\n',
    "l": "executable = late\narguments = $(JOB) $(status)\nqueue\n",
}


@pytest.fixture
def start(write, flow):
    """In the text of a file, "~" ends a line."""

    def start(text, slots=1, run="run", **files):
        write(FILES | {name: text.replace("~", "\n") for name, text in {"x.dag": text, **files}.items()})
        return flow("run", "x.dag", "--dir", run, "--slots", slots)

    return start


CASES = {
    "a failure stops only its descendants": (
        'JOB A s~JOB B s~JOB C s~JOB D s~VARS A status="3"~PARENT A CHILD B~PARENT C CHILD D',
        1,
        "A 3, C 0, D 0",
    ),
    "a retry runs the scripts again": (
        'JOB A s~VARS A status="$$([2-$(RETRY)])"~RETRY A 5~SCRIPT PRE A step pre 0 $RETRY $MAX_RETRIES $JOB',
        0,
        "pre 0 0 5 A, A 2, pre 0 1 5 A, A 1, pre 0 2 5 A, A 0",
    ),
    "retries run out": ('JOB A s~VARS A status="1"~RETRY A 2', 1, "A 1, A 1, A 1"),
    "UNLESS-EXIT": ('JOB A s~VARS A status="$$([4-$(RETRY)])"~RETRY A 9 UNLESS-EXIT 3', 1, "A 4, A 3"),
    "UNLESS-EXIT 75": ('JOB A s~VARS A status="75"~RETRY A 9 UNLESS-EXIT 75', 1, "A 75"),
    "POST decides, both ways": (
        'JOB A s~JOB B s~PARENT A CHILD B~VARS A status="7"~SCRIPT POST A step a 0 $RETURN $PRE_SCRIPT_RETURN x$JOB~'
        "SCRIPT POST B step b 75 $RETURN",
        1,
        "A 7, a 0 7 -1 x$JOB, B 0, b 75 0",
    ),
    "a failed PRE skips the rest": ("JOB A s~SCRIPT PRE A step pre 1~SCRIPT POST A step post 0", 1, "pre 1"),
    "unless POST always runs": (
        "CONFIG always~JOB A s~SCRIPT PRE A step pre 4~SCRIPT POST A step post 0 $RETURN $PRE_SCRIPT_RETURN",
        0,
        "pre 4, post 0 -1004 4",
    ),
    "PRE_SKIP": (
        "JOB A s~JOB B s~PARENT A CHILD B~SCRIPT PRE A step pre 2~SCRIPT POST A step post 1~PRE_SKIP ALL_NODES 2",
        0,
        "pre 2, B 0",
    ),
    "$DONE_COUNT counts nodes however they came to be done": (
        "JOB A s~JOB B s DONE~JOB C s~JOB D s~JOB Z s~FINAL F s~PARENT A CHILD B~PARENT B CHILD C~PARENT C CHILD D~"
        "PARENT D CHILD Z~SCRIPT PRE A step pre 0 $DONE_COUNT~SCRIPT PRE C step pre 2 $DONE_COUNT~PRE_SKIP C 2~"
        "SCRIPT POST D step post 0 $DONE_COUNT~ABORT-DAG-ON Z 0~SCRIPT PRE F step pre 0 $DONE_COUNT",
        0,
        "pre 0 0, A 0, pre 2 2, D 0, post 0 3, Z 0, pre 0 5, F 0",
    ),
    "a signal and a failed submission": (
        "JOB A {~shell = kill -9 $$~}~JOB B absent~PARENT A CHILD B~SCRIPT POST ALL_NODES step post 0 $RETURN",
        0,
        "post 0 -9, post 0 -1001",
    ),
    "NOOP runs its scripts, and DONE nothing": (
        "JOB A s DONE~JOB B absent NOOP~JOB C s~PARENT A CHILD B~PARENT B CHILD C~"
        "SCRIPT POST ALL_NODES step $JOB 0 post",
        0,
        "B 0 post, C 0, C 0 post",
    ),
    "an abort beats a retry, and has the node's status": (
        'JOB A s~JOB B s~PARENT A CHILD B~VARS A status="9"~RETRY A 3~ABORT-DAG-ON A 9',
        9,
        "A 9",
    ),
    "an abort stops nodes that wait for a slot": (
        'JOB A s~JOB B s~JOB C s~VARS A status="9"~ABORT-DAG-ON A 9 RETURN 0',
        0,
        "A 9",
    ),
    "POST hides the job's status from an abort": (
        'JOB A s~JOB B s~PARENT A CHILD B~VARS A status="9"~SCRIPT POST A step post 0~SCRIPT PRE B step pre 9~'
        "ABORT-DAG-ON ALL_NODES 9 RETURN 1",
        1,
        "A 9, post 0, pre 9",
    ),
    "an abort on success": ("JOB A s~JOB B s~PARENT A CHILD B~ABORT-DAG-ON A 0", 0, "A 0"),
    "FINAL decides": (
        'FINAL F s~JOB A s~JOB B s~VARS ALL_NODES status="1"~VARS F more="$(DAG_STATUS) $(FAILED_COUNT)"',
        0,
        "A 1, B 1, F 0 2 2",
    ),
    "PRIORITY": ("JOB A s~JOB B s~JOB C s~JOB D s~PRIORITY A -1~PRIORITY C 5", 0, "C 0, B 0, D 0, A 0"),
    "a sub-DAG adds its priority": (
        "JOB A s~SUBDAG EXTERNAL S pair~PRIORITY A 25~PRIORITY S 100",
        0,
        "X 0, Y 0, A 0",
    ),
    "a splice": (
        "JOB A s~SPLICE S pair~JOB B s~PARENT A CHILD S~PARENT S CHILD B",
        0,
        "A 0, S+X 0, S+Y 0, B 0",
    ),
    "a sub-DAG's status, and its retry from what failed": (
        "SUBDAG EXTERNAL S fails~RETRY S 1~SCRIPT POST S step post $RETURN",
        1,
        "X 0, Y 1, post 1, Y 1, post 1",
    ),
    "a sub-DAG's abort status": ("SUBDAG EXTERNAL S aborts~RETRY S 3 UNLESS-EXIT 2", 1, "X 5"),
    "the first failed job of a node removes the others": (
        "JOB A {~executable = step~arguments = A $(status)~queue status in 0 6 0~}~SCRIPT POST A step post 0 $RETURN",
        0,
        "A 0, A 6, post 0 6",
    ),
    "max_retries is within one try of the node": (
        "JOB A {~executable = step~arguments = A 1 $(RETRY)~max_retries = 1~}~RETRY A 1",
        1,
        "A 1 0, A 1 0, A 1 1, A 1 1",
    ),
    "ENV and environment": (
        'ENV SET a=1;b=2~JOB A {~shell = ./step A 0 $a $b $OMP_NUM_THREADS~environment = "b=3"~}',
        0,
        "A 0 1 3 1",
    ),
    "a time limit": (
        "JOB A {~shell = sleep 100~allowed_execute_duration = 1~}~SCRIPT POST A step post 0 $RETURN",
        0,
        "post 0 -1002",
    ),
}
INNER = {
    "always": "DAGMAN_ALWAYS_RUN_POST = True",
    "pair": "JOB X s~JOB Y s",
    "fails": 'JOB X s~JOB Y s~VARS Y status="1"~PARENT X CHILD Y',
    "aborts": 'JOB X s~VARS X status="5"~ABORT-DAG-ON X 5 RETURN 2',
}


@pytest.mark.parametrize("case", CASES)
def test_rule(start, trace, case):
    text, status, lines = CASES[case]
    assert "Traceback" not in start(text, **INNER).finish(status).stderr
    assert trace() == lines.split(", ")


def test_an_abort_ends_running_jobs_and_sub_dags_before_the_final_node(start, trace):
    text = 'SUBDAG EXTERNAL S inner~JOB A l~VARS A status="4"~ABORT-DAG-ON A 4~SCRIPT POST S step never 0~'
    start(text + 'FINAL F s~VARS F more="$(DAG_STATUS)"', slots=2, inner="JOB W w").finish(0)
    assert trace() == ["W 0", "A 4", "F 0 3"]


@pytest.mark.parametrize("node", ["JOB N{0} busy", "SUBDAG EXTERNAL N{0} one"])
def test_maxjobs(start, trace, node):
    """Each job waits for a partner, so fewer than two at once would never end."""
    busy = "shell = ./step in 0; until [ $(DOLLAR)(grep -c in $TRACE) -ge 2 ]; do sleep 0.02; done; ./step out 0~queue"
    nodes = "~".join(map(node.format, range(6)))
    start(f"{nodes}~CATEGORY ALL_NODES c~MAXJOBS c 2", slots=6, busy=busy, one="JOB X busy").finish()
    assert max(itertools.accumulate(1 if line == "in 0" else -1 for line in trace())) == 2
    assert len(trace()) == 12


def test_scripts_one_at_a_time(start, trace):
    nodes = "".join(f"JOB N{number} s NOOP~" for number in range(5))
    alone = "#!/bin/sh~mkdir lock && ./step post 0 && rmdir lock"
    start(nodes + "SCRIPT POST ALL_NODES alone~CONFIG c", alone=alone, c="DAGMAN_MAX_POST_SCRIPTS = 1").finish()
    assert trace() == ["post 0"] * 5


def test_defer_and_debug(start, trace, tmp_path):
    twice = "#!/bin/sh~echo heard~test -e seen || { touch seen; exit 75; }"
    start("JOB A s~SCRIPT DEFER 75 0 DEBUG log STDOUT PRE A twice", twice=twice).finish()
    assert trace() == ["A 0"]
    assert (tmp_path / "log").read_text().count("heard\n") == 2


def test_files_that_an_earlier_step_writes(start, trace):
    text = (
        "JOB A {~shell = echo JOB X made > inner~}~SUBDAG EXTERNAL S inner~PARENT A CHILD S~SCRIPT PRE S /bin/cp s made"
    )
    start(text).finish()
    assert trace() == ["X 0"]


def test_a_refused_line_runs_nothing(start, trace):
    job = start("JOB A s~JOB B grid~PARENT A CHILD B", grid="executable = step~universe = grid~queue").finish(2)
    assert "grid, line 2: universe" in job.stderr
    assert trace() == []


def test_failures_name_their_causes(start):
    text = "JOB A absent~JOB B {~executable = nothing~}~JOB C s~SCRIPT POST C step post 3"
    errors = start(text).finish(1).stderr
    for cause in ("absent: there is no such file", "nothing", "POST script"):
        assert cause in errors


BROKEN = "JOB A s~JOB B n~SUBDAG EXTERNAL S inner~JOB Z s~PARENT A CHILD B S~PARENT B S CHILD Z~RETRY B 1~FINAL F n"


@pytest.mark.parametrize("way", ["resume", "resume without the rescue files", "a new run"])
def test_going_on_after_a_failure(start, flow, trace, tmp_path, way):
    inner = "JOB X s~JOB Y n~PARENT X CHILD Y"
    start(BROKEN, inner=inner).finish(1)
    assert sorted(before := trace()) == ["A 0", "B 1", "B 1", "F 1", "X 0", "Y 1"]
    assert (tmp_path / "x.dag.rescue001").read_text().splitlines()[1:] == ["DONE A"]
    for name in "BYF":
        (tmp_path / name).touch()
    if "without" in way:
        for path in tmp_path.glob("*.rescue001"):
            path.unlink()
    (start(BROKEN, run="second", inner=inner) if way == "a new run" else flow("resume", "run")).finish()
    assert trace()[len(before) :] == ["B 0", "Y 0", "Z 0", "F 0"]
    assert not list(tmp_path.glob("*.rescue???"))


def test_a_resume_after_an_abort(start, flow, trace, tmp_path):
    text = 'SUBDAG EXTERNAL S inner~JOB A l~VARS A status="$ENV(STATUS:4)"~ABORT-DAG-ON A 4'
    start(text, slots=2, inner="JOB X s~JOB W w~PARENT X CHILD W").finish(4)
    (tmp_path / "go").touch()
    flow("resume", "run", STATUS="0").finish()
    assert sorted(trace()) == ["A 0", "A 4", "W 0", "W 0", "X 0"]


def test_a_killed_engine_runs_nothing_twice(start, flow, trace, tmp_path):
    inner = "JOB X s~JOB W {~executable = slow~arguments = W$(Process)~queue 2~}~PARENT X CHILD W"
    text = "SUBDAG EXTERNAL S inner~SCRIPT PRE S step pre 0~JOB Z s~PARENT S CHILD Z"
    job = start(text, slots=2, inner=inner)
    job.until(lambda: len(trace()) == 4)
    job.process.kill()
    job.process.wait()
    (tmp_path / "go").touch()
    flow("resume", "run").finish()
    assert sorted(trace()) == ["W0 0", "W1 0", "X 0", "Z 0", "pre 0"]


def test_a_job_keeps_its_number_through_a_crash(start, flow, trace, tmp_path):
    shell = "./slow $(Cluster); test -e seen || { touch seen; exit 75; }"
    job = start(f"JOB A {{~shell = {shell}~}}~SCRIPT POST A step $CLUSTERID 0")
    job.until(trace)
    job.process.kill()
    job.process.wait()
    (tmp_path / "go").touch()
    flow("resume", "run").finish()
    assert trace() == trace()[:1] * 3


def test_a_correction_reaches_the_jobs_that_had_not_started(start, flow, trace, write, tmp_path):
    """The node keeps its list of items, though."""
    many = "executable = step~arguments = $(Item) 0 old~queue from list"
    job = start("JOB W w~JOB A s~JOB B many~PRIORITY W 1", many=many, list="p~q")
    job.until(trace)
    flow("cancel", "run").finish()
    job.finish("failure")
    write({"s": FILES["s"].replace("$(more)", "new"), "list": "z", "go": ""})
    write({"many": many.replace("old", "new").replace("~", "\n")})
    flow("resume", "run").finish()
    assert sorted(trace()) == ["A 0 new", "W 0", "W 0", "p 0 new", "q 0 new"]


def test_a_node_added_before_a_resume_runs(start, flow, trace, write):
    start(text := "JOB A s~JOB B n~PARENT A CHILD B").finish(1)
    write({"x.dag": f"{text}~JOB C s~PARENT A B CHILD C".replace("~", "\n"), "B": ""})
    assert "--accept-changes" in flow("resume", "run").finish(2).stderr
    flow("resume", "run", "--accept-changes").finish()
    assert trace() == ["A 0", "B 1", "B 0", "C 0"]


def test_many_parents_of_many_children(start, trace):
    parents, children = (" ".join(f"{letter}{n}" for n in range(21)) for letter in "pc")
    nodes = "~".join(f"JOB {name} s" for name in f"{children} {parents}".split())
    start(f"{nodes}~PARENT {parents} CHILD {children}", slots=2).finish()
    assert "".join(line[0] for line in trace()) == "p" * 21 + "c" * 21


def test_a_resume_from_another_folder_keeps_the_paths(write, flow, mpi, trace, tmp_path):
    write({**FILES, "dags/x.dag": "JOB A n"})
    flow("run", "dags/x.dag", "--dir", "run").finish(1)
    (tmp_path / "A").touch()
    mpi.folder = tmp_path / "dags"
    flow("resume", "../run").finish()
    assert trace() == ["A 1", "A 0"]


def test_file_transfer(start, write, tmp_path):
    write({"d/in/a": "1", "d/in/b": "2", "d/tree/c": "3", "d/stdin": "4", "d/unlisted": ""})
    write({"plain": b"\n".join([b"#!/bin/sh", b"ls > seen; cat a b tree/c - > all; mkdir sub; echo out"])})
    submit = "executable = plain~initialdir = d~input = stdin~output = logs/o~transfer_input_files = in/, tree~"
    start("JOB A t", t=submit + 'transfer_output_remaps = "all = ../moved"~queue').finish()
    assert (tmp_path / "d/seen").read_text().split() == ["a", "b", "plain", "seen", "stdin", "tree"]
    assert [(tmp_path / name).read_text() for name in ("moved", "d/logs/o")] == ["1234", "out\n"]
    assert {path.name for path in (tmp_path / "d").iterdir()} == {"in", "tree", "stdin", "unlisted", "seen", "logs"}
    assert not list((tmp_path / "run/sandboxes").iterdir())


def test_an_output_that_is_missing_fails_the_job_and_the_others_come_back(start, tmp_path):
    job = start("JOB A {~shell = touch a~transfer_output_files = b, a~}").finish(1)
    assert 'did not write "b"' in job.stderr
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize(("status", "more"), [(75, ""), (85, "checkpoint_exit_code = 85")])
def test_a_job_that_checkpoints_goes_on_in_its_sandbox(start, tmp_path, status, more):
    shell = f"echo x >> count; test `wc -l < count` = 3 || exit {status}"
    start(f"JOB A {{~shell = {shell}~should_transfer_files = YES~{more}~}}").finish()
    assert (tmp_path / "count").read_text() == "x\n" * 3


def test_a_checkpoint_in_a_sandbox_outlasts_a_cancel(start, flow, trace, tmp_path):
    shell = "test -e saved || { ./step first 0; touch saved; exit 75; }; ./step later 0; test $GO || sleep 100"
    job = start(f"JOB A {{~shell = {shell}~transfer_input_files = step~}}")
    job.until(lambda: len(trace()) == 2)
    flow("cancel", "run").finish()
    job.finish("failure")
    flow("resume", "run", GO="1").finish()
    assert (trace(), (tmp_path / "saved").exists()) == (["first 0", "later 0", "later 0"], True)


@pytest.mark.parametrize("engine", ["alive", "dead"])
def test_a_cancel_runs_the_final_nodes_and_a_resume_runs_them_again(start, flow, trace, tmp_path, engine):
    final = 'FINAL {0} s~VARS {0} more="$(DAG_STATUS)"~'
    text = "JOB A s~SUBDAG EXTERNAL S inner~JOB Z s~PARENT A CHILD S~PARENT S CHILD Z~" + final.format("F")
    job = start(text + "SCRIPT PRE F step pre 0 $DAG_STATUS $DONE_COUNT", inner="JOB W w~JOB X s~" + final.format("G"))
    job.until(lambda: len(trace()) == 2)
    if engine == "dead":
        job.process.kill()
        job.process.wait()
    assert "is cancelled" in flow("cancel", "run").finish().stdout
    if engine == "alive":
        job.finish(130)
    flow("cancel", "run").finish()
    assert trace() == ["A 0", "W 0", "G 0 4", "pre 0 4 1", "F 0 4"]
    (tmp_path / "go").touch()
    flow("resume", "run").finish()
    assert trace()[5:] == ["W 0", "X 0", "G 0 0", "Z 0", "pre 0 0 3", "F 0 0"]


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_the_final_node_of_a_cancel_never_runs_beside_the_resumed_dag(start, flow, trace, tmp_path, end):
    shell = "trap './step stopped 0; exit 1' TERM; ./step F 0; test $(DAG_STATUS) = 0 || while :; do sleep 0.02; done"
    job = start(f"JOB W w~FINAL F {{~shell = {shell}~}}")
    job.until(trace)
    first = flow("cancel", "run")
    job.until(lambda: len(trace()) == 2)
    if end == "kill":
        first.process.kill()
        job.process.kill()
        job.process.wait()
    else:
        flow("cancel", "run").finish()
        first.finish()
    (tmp_path / "go").touch()
    flow("resume", "run").finish()
    assert trace() == ["W 0", "F 0", "stopped 0", "W 0", "F 0"]
