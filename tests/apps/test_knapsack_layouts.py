import pytest

from synchro.apps import knapsack
from synchro.apps.inputs import InputError

PLAIN = "3 10\n5 4\n6 3\n7 5\n"
JOOKEN = "3\n0 5 4\n1 6 3\n2 7 5\n10\n"
PISINGER = "first\nn 3\nc 10\nz 13\ntime 0.00\n1,5,4,0\n2,6,3,1\n3,7,5,1\n-----\n\n"
LAYOUTS = pytest.mark.parametrize("text", [PLAIN, JOOKEN, PISINGER], ids=["plain", "jooken", "pisinger"])


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "case.txt"
        path.write_bytes(text.encode())
        return knapsack.read(path)

    return read_text


def numbers(instances):
    return [(instance.profits, instance.weights, instance.capacity) for instance in instances]


@LAYOUTS
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.upper().rstrip(),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t").replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(" ", ";").replace("\n", ";;\n"),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"') + '"',
        lambda text: "My packing list\n# a remark\n" + text,
    ],
)
def test_layouts_as_people_save_them(read, text, save):
    assert numbers(read(save(text))) == [((5, 6, 7), (4, 3, 5), 10)]


def test_names(read):
    assert [instance.name for instance in read(PLAIN + "0 1 1")] == ["case"]
    both = read(PISINGER + PISINGER.replace("first", "second").replace("c 10", "c 9"))
    assert [(instance.name, instance.capacity) for instance in both] == [("first", 10), ("second", 9)]


def test_decimals_become_whole_numbers(read):
    [instance] = read("2 0.3\n1.25 0.1\n2e1 .2\n")
    assert numbers([instance]) == [((125, 2000), (1, 2), 3)]
    assert instance.profit_scale == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("words only", "line 1: no line starts with the number of items"),
        ("3 10 4\n", "line 1: expected the number of items and the capacity"),
        ("999999999 10\n", "line 1: the number of items is '999999999', outside the limits"),
        (PLAIN.replace("3 10", "2 10"), "line 4: after 2 items, only a selection"),
        (PLAIN.replace("3 10", "3 -1"), "line 1: the capacity -1 is negative"),
        (PLAIN.replace("6 3", "6 -3"), "line 3: the weight -3 is negative"),
        (PLAIN.replace("6 3", "6 nan"), "line 3: 'nan' is not a number"),
        (PLAIN.replace("6 3", "6,5 3"), "line 3: the commas .* are ambiguous"),
        (PLAIN.replace("6 3", "6;1.020"), "line 3: .* may mark thousands"),
        (PLAIN.replace("6 3", "6 3 1"), "line 3: expected item 2 of 3 as 'profit weight'"),
        (PLAIN.replace("6 3", "1e16 3"), "line 3: the profits add up to more than the limit"),
        (PLAIN.replace("6 3", "6 1e-30"), "line 2: the weights add up .* fewer decimals"),
        (JOOKEN + "4\n", "line 5: after 3 items, the capacity must follow alone"),
        (PISINGER.replace("c 10\n", ""), "line 4: 'first' lacks the line c"),
        (PISINGER.replace("n 3", "n 2"), "line 8: 'first' has more than the 2 items"),
        (PISINGER.replace("n 3", "n 4"), "line 9: expected item 4 of 4"),
        (PISINGER + "second\n", "line 11: 'second' lacks the line n"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=rf"case\.txt, {message}"):
        read(text)


@LAYOUTS
def test_a_file_cut_at_any_line_is_refused(read, text):
    lines = text.rstrip("-\n").splitlines()
    for count in range(len(lines)):
        with pytest.raises(InputError):
            read("\n".join(lines[:count]))


def test_public_files_have_the_listed_sizes(answers):
    for path, row in answers("knapsack").items():
        instances = knapsack.read(path)
        assert len(instances) == len(row["optimum"].split(",")), path
        assert {len(instance.weights) for instance in instances} == {int(row["n"])}, path
        if row["capacity"] and instances[0].profit_scale == 1:
            assert instances[0].capacity == int(row["capacity"]), path
