"""A value arrives unchanged wherever it stands in a line for the shell, and a stand-in never passes for one."""

import copy
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from flows import log, run

from synchro.flow import shell
from synchro.flow.handlers import restart
from synchro.flow.mistakes import summary
from synchro.flow.net import FlowError

ODD = "a  'b' \"c\" * $(touch ran) `touch ran` \\n\nEOF\nü;$1"


@pytest.mark.parametrize("program", ["sh", "bash"])
@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("printf %s @", "@"),
        ("printf %s 'x @ y' @", "x @ y@"),
        ('printf %s "it\'s @ #" @', "it's @ #@"),
        ("printf %s \\' @ \\\" '\\@' \"<<a\"@", "'@\"\\@<<a@"),
        ('printf %s "$(printf %s @ \'@\' ")@")@" "`printf %s @`"', "@@)@@@"),
        ("# it's\nprintf %s a#'@' # and @", "a#@"),
        ('cat <<EOF\nit\'s "@" $(printf %s @)\nEOF\nprintf %s @', 'it\'s "@" @\n@'),
        ("cat <<-A; cat <<'B'\n\t@\n\tA\nit's\nB\nprintf %s '@'", "@\nit's\n@"),
        ("f() { printf %s @ $1; }; set -- z; f y; (printf %s @)", "@y@"),
        ('printf %s "$@" $(( (1 << 2) + 1 ))@', "$@5@"),
    ],
)
def test_a_value_arrives_unchanged(tmp_path, program, line, output):
    words = [program, "-c", shell.script(line.split("@")), "sh", *[ODD] * line.count("@")]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, os.listdir(tmp_path)) == (output.replace("@", ODD), [])


def test_only_whole_numbers_go_into_the_shells_arithmetic(flow):
    good, bad = (flow.command(f"echo $(( 2 * ({flow.all(x)[0]} + 1) ))") for x in (-4, "a[$(touch ran)]"))
    quoted = flow.command(f"echo {shlex.quote(f'{good}')}")
    result = run(flow, check=False)
    assert result[quoted] == "-6"
    assert "not a whole number" in result.errors[bad.name]


def test_arithmetic_works_from_either_side(flow):
    seven = flow.call(lambda: 7, inline=True)
    every = flow.all(seven // 2, 20 // seven, 20 % seven, 2**seven, round(seven / 3, 1), np.float64(2) * seven)
    copied = flow.all(copy.deepcopy({"x": seven}))
    result = run(flow)
    assert (result[every], result[copied]) == ([3, 2, 6, 128, 2.3, 14], [{"x": 7}])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda flow, x: flow.command(f"echo {x!r}"), "has the repr of a value"),
        (lambda flow, x: flow.command(["echo", f"{[x]}"]), "has the repr of a value"),
        (lambda flow, x: flow.command(f"cat <<'EOF'\n{x}\nEOF"), "write <<EOF"),
        (lambda flow, x: flow.all(after=3), "3 is not an activity"),
        (lambda flow, x: flow.all().on("timout", restart()), 'write "timeout"'),
        (lambda flow, x: float(x), "value.apply(function)"),
        (lambda flow, x: range(x), "value.apply(function)"),
        (lambda flow, x: len(x), "value.apply(function)"),
        (lambda flow, x: os.makedirs(f"case{x}"), "can be used only by an activity"),
    ],
)
def test_a_mistake_in_a_body_is_named(flow, mistake, message):
    with pytest.raises((FlowError, ValueError)) as caught:
        flow.sweep(mistake, {"x": [1]})
    assert message in summary(caught.value)


def test_a_stand_in_that_is_hidden_in_a_function_or_an_object_starts_no_job(flow):
    @dataclass
    class Setup:
        size: int

    number = flow.command("echo 1")
    flow.call(lambda: print(f"{number}", file=open("log", "a")), name="closure")  # noqa: SIM115
    flow.call(print, Setup(number), name="object")
    flow.call(lambda: f"{number}", inline=True, name="inline")
    flow.command("true", parse=lambda text: f"{text}{number}", name="parse")
    flow.all(number.apply(lambda text: f"{text}{number}"), name="apply")
    errors = run(flow, check=False).errors
    assert all(
        "as an argument of its own" in errors[name] for name in ("closure", "object", "inline", "parse", "apply")
    )
    assert log() == []


def test_a_function_inside_the_engine_cannot_change_what_others_get(flow):
    numbers = flow.all(1, 2, 3)
    popped = [flow.all(numbers.apply(list.pop)), flow.call(list.pop, numbers, inline=True)]
    popped.append(flow.call(lambda of: of.pop(), keywords={"of": numbers}, inline=True))
    result = run(flow)
    assert [result[each] for each in (numbers, *popped)] == [[1, 2, 3], [3], 3, 3]


def test_an_option_that_comes_from_the_run_is_checked_like_any_other(flow):
    text = flow.all("2")[0]
    flow.sweep(lambda flow, x: flow.all(), {"x": [1, 2]}, width=text, name="width")
    flow.gate("timeout", timeout=text)
    flow.sleep(text.apply(float) * float("nan"), name="seconds")
    errors = run(flow, check=False).errors
    assert all(errors[name].startswith(f"{name} is ") for name in ("width", "timeout", "seconds"))


def test_a_function_that_exits_fails_its_activity_and_not_the_engine(flow):
    flow.call(sys.exit, "no", inline=True, name="inline")
    flow.command("true", parse=sys.exit, name="parse")
    flow.command(["echo", flow.all(0).apply(sys.exit)], name="apply")
    assert run(flow, check=False).errors.keys() == {"inline", "parse", "apply"}
