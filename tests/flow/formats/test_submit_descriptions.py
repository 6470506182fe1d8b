"""Submit descriptions: quoting, macros, `queue`, and what is refused."""

import random

import pytest

from synchro.flow.formats import FormatError, read_dag
from synchro.flow.formats.dagman import quoting
from synchro.flow.formats.dagman.cluster import Cluster
from synchro.flow.formats.dagman.expressions import evaluate
from synchro.flow.formats.source import Where


@pytest.fixture
def submit(write):
    """The jobs of a description, in which "~" ends a line. Its first line is the file's second."""

    def read(text, dag="", **files):
        text = f"executable = p~{text}~" + "queue~" * ("queue" not in text.lower())
        dag = read_dag(write({"x.dag": f"JOB A a.sub\n{dag}", "a.sub": text.replace("~", "\n"), **files}))
        facts = {"cluster": 7, "retry": 1, "dag_status": 2, "failed_count": 3, "submit_time": 0}
        cluster = Cluster(dag, dag.nodes["A"], facts)
        return [cluster.job(process) for process in range(cluster.size)]

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"arguments = a\"b \\c 'd e' # f", ['a"b', r"\\c", "'d", "e'", "#", "f"]),
        ("arguments = \"a'b c'd '' '''' \"\"q\"\" \\\"", ["ab cd", "", "'", '"q"', "\\"]),
        ("args = a \\~  b \\~# c~ d", ["a", "b", "d"]),
        ("arguments = $(JOB) $(node_name) $(Cluster) $(JobId) $(RETRY) $(DAG_STATUS)", "A A 7 7.0 1 2"),
        (
            "arguments = $ENV(NOPE) $ENV(NOPE:d) $(no:$(Process)) $(DOLLAR)(x) $HOME $FOO(x)",
            "UNDEFINED d 0 $(x) $HOME $FOO(x)",
        ),
        ("a = 1~A = $(a) 2~arguments = $(a) $(later)~later = 3", "1 2 3"),
        ("a =~n = b~b1 = z~arguments = x$(a:d) $($(n)1)", "xd z"),
        ("a @=end~x~y~@end~arguments = $(a)", "x y"),
        (
            "f = /u/v/w.t.gz~arguments = $Fn(f) $Fxb(f) $Fdb(f) $Fp(f) $Fdd(f) $BASENAME(f)",
            "w.t gz v /u/v/ u/v/ w.t.gz",
        ),
        ("x = 7/2~arguments = $INT(x) $INT(x,%03d) $REAL(2.5,%.2f) $INT(-7/2) $REAL(0.1)", "3 003 2.50 -3 0.1"),
        ("l = a, b, c~arguments = $CHOICE(1,l) $CHOICE(IsWindows,p,q) $SUBSTR(l,-1) $SUBSTR(l,0,-6)", "b p c a"),
        ("arguments = $RANDOM_CHOICE(a,a) $RANDOM_INTEGER(4,5,2)", "a 4"),
        ('+x = "s"~request_cpus = 2~arguments = $$([x]) $$(Cpus) $$([1+2]) $$(no:d) $$(DAGNodeName)', "s 2 3 d A"),
        ("x =~if defined x~args = 1~elif ! $(x)~if version >= 8.2~args = 2~endif~else~args = 3~endif", "2"),
        ("if false~if true~hold = true~else~hold = true~endif~queue 5~endif~args = 1~queue", "1"),
        ("include : more~include ifexist : absent~arguments = $(more)", "yes"),
    ],
)
def test_arguments(submit, text, expected):
    (job,) = submit(text, more="more = yes")
    assert job["arguments"] == (expected.split() if isinstance(expected, str) else expected)


def test_any_arguments_survive_the_quoted_syntax():
    chance = random.Random(1)
    for _ in range(500):
        words = ["".join(chance.choices("a '\"\\\t$é", k=chance.randrange(5))) for _ in range(chance.randrange(4))]
        text = " ".join("'" + word.replace("'", "''") + "'" for word in words).replace('"', '""')
        assert quoting.arguments(f'"{text}"', Where("x")) == words


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("Queue 1+1", ["|||0|0", "|||1|1"]),
        ("queue 2 in (p, q)", ["p|||0|0", "p|||1|1", "q|||2|0", "q|||3|1"]),
        ("queue a in [1::2] p q,r s", ["|q||0|0", "|s||1|0"]),
        ("queue a,b from (~1 2 3~4,5, 6~# no~~7~)", ["|1|2 3|0|0", "|4|5, 6|1|0", "|7||2|0"]),
        ("list = items~queue a, b from $(list)", ["|p|q r|0|0", "|s||1|0"]),
        ("queue from items", ["p q r|||0|0", "s|||1|0"]),
        ("queue a matching files *.in", ["|1.in||0|0", "|2.in||1|0"]),
        ("queue a matching dirs (~*.in~)", ["|3.in||0|0"]),
        ("a = 1~queue~a = 2~queue~a = 3", ["|1||0|0", "|2||1|0"]),
    ],
)
def test_queue(submit, queue, expected):
    files = {"items": "p q r\r\n\r\ns", "2.in": "", "1.in": "", "3.in/x": ""}
    found = submit(f"arguments = \"'$(Item)|$(a)|$(b)|$(Process)|$(Step)'\"~{queue}", **files)
    assert [job["arguments"][0] for job in found] == expected


def test_random_choices_differ_between_jobs_but_not_between_readings(submit):
    text = "arguments = $RANDOM_INTEGER(0,999999) $RANDOM_INTEGER(0,999999)~queue 2"
    assert len({word for job in submit(text) for word in job["arguments"]}) == 4
    assert submit(text) == submit(text)


def test_variables_come_before_the_description_unless_appended(submit):
    text = "if defined a~seen = yes~endif~b = file~c = file~arguments = $(seen) $(b) $(c)"
    dag = 'VARS A a="1" b="dag"\nVARS A APPEND c="dag"\n'
    assert submit(text, dag)[0]["arguments"] == ["yes", "file", "dag"]
    assert submit(text, dag + "CONFIG c", c="DAGMAN_DEFAULT_APPEND_VARS = True")[0]["arguments"] == ["dag", "dag"]


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ('environment = A=1;B=x y; C="q"', "environment", {"A": "1", "B": "x y", "C": '"q"'}),
        ('environment = "A=1 B=\'x y\' C=""q"""', "environment", {"A": "1", "B": "x y", "C": '"q"'}),
        ("request_memory = 1.5 GB", "memory", 1536 << 20),
        ("request_memory = 1024k", "memory", 1 << 20),
        ("request_memory = 512 * ($(RETRY) + 1)", "memory", 1 << 30),
        ("request_memory = ifThenElse(MemoryUsage =!= undefined, MAX({MemoryUsage, 9}), 3)", "memory", 3 << 20),
        ("+MaxRuntime = 60", "wall_time", 60),
        ("periodic_remove = JobStatus == 5 && time() - EnteredCurrentStatus > 60", "program", "p"),
        ('requirements = OpSys == "LINUX"~+ProjectName = "x"~notification = never', "program", "p"),
        ("should_transfer_files = NO~transfer_input_files = a", "transfer", None),
        ("universe = local~transfer_input_files = a", "transfer", None),
    ],
)
def test_commands(submit, text, key, expected):
    assert submit(text)[0].get(key) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("universe = docker", 'universe = "docker" is not supported'),
        ("container_image = x.sif", "container_image is not supported"),
        ('+SingularityImage = "x"', r"\+singularityimage is not supported"),
        ("output_destination = s3://x~queue from absent", "output_destination is not supported"),
        ("hold = True", "hold is not supported"),
        ("periodic_remove = time() - QDate > 60", "held jobs only"),
        ("on_exit_remove = regexp(1, 2)", 'the function "regexp" is not supported'),
        ("request_cpus = -1", "request_cpus must be a number"),
        ("request_memory = 9999999999999999999", "request_memory must be a number"),
        ('arguments = a"b', "write a double quote"),
        ('arguments = "a" b', "must end at its closing double quote"),
        ('arguments = "it\'s"', "single quote .* is not closed"),
        ("arguments = $$(Machine)", "only an HTCondor pool has"),
        ("arguments = $CHOICE(2,a,b)", "do not fit"),
        ("arguments = $INT(1,%999999999d)", "do not fit"),
        ("a = $(b)~b = $(a)~arguments = $(a)", "in a circle"),
        ("queue from seq 3 |", "from a command are not supported"),
        ("queue 2000000", "limit of 1,000,000 jobs"),
        ("queue in (a~b", 'must end with "\\)"'),
        ("include : ls |", "output of a command is not supported"),
        ("include : a.sub", "does one include itself"),
        ("if true", 'has no "endif"'),
        ("arguments 5", 'not of the form "name = value"'),
    ],
)
def test_refusals_name_the_line(submit, text, message):
    with pytest.raises(FormatError, match=f"a.sub, line [23]: .*{message}"):
        submit(text)


@pytest.mark.parametrize("first", ["", "x" * 1000])
def test_macros_that_explode_are_refused(submit, first):
    chain = "~".join(f"m{n + 1} = $(m{n})$(m{n})" for n in range(40))
    with pytest.raises(FormatError, match=r"nest too deeply|beyond the limit"):
        submit(f"m0 = {first}~{chain}~arguments = $(m40)")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3 - 7 % 4", 4),
        ("x > 1 ? 1 : 2", None),
        ("x > 1 && false", False),
        ("x > 1 || TRUE", True),
        ('"A" == "a" && "A" =!= "a"', True),
        ("!(x is undefined)", False),
        ("x ?: pow(2, 3) / 2.", 4.0),
        ("0 > 0 ? 8 / 0 : 1", 1),
        ("ifThenElse(true, 2, -(8 % 0))", 2),
        ("0 != 0 && 8 / 0 > 1", False),
    ],
)
def test_expressions(text, value):
    assert evaluate(text, {}.get, Where("x")) == value


@pytest.mark.parametrize("text", ["1 ? 8 / 0 : 1", "8 / 0 > 1 || true", "!(8 / 0)", "member(1, {8 / 0})"])
def test_an_error_in_the_branch_that_is_taken_is_refused(text):
    with pytest.raises(FormatError, match="cannot evaluate"):
        evaluate(text, {}.get, Where("x"))
