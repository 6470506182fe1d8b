import subprocess
import sys

import numpy as np
import pytest

from synchro.apps import inputs, tsp
from synchro.apps.inputs import InputError
from synchro.apps.tsp import generate

POINTS = """NAME: four
TYPE: TSP
DIMENSION: 4
EDGE_WEIGHT_TYPE: EUC_2D
NODE_COORD_SECTION
1 0 0
2 3 0
3 3 4
4 0 4
EOF
"""
MATRIX = """NAME: three
TYPE: TSP
DIMENSION: 3
EDGE_WEIGHT_TYPE: EXPLICIT
EDGE_WEIGHT_FORMAT: FULL_MATRIX
EDGE_WEIGHT_SECTION
0 1 2
1 0 7
2 7 0
EOF
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "case.tsp"
        path.write_bytes(text.encode())
        return tsp.read(path)

    return read_text


def fixing(edges, text=POINTS):
    return text.replace("EOF", f"FIXED_EDGES_SECTION\n{edges}\nEOF")


def tour_in(path):
    words = path.read_text().split("TOUR_SECTION")[1].split()
    return [int(word) - 1 for word in words[: words.index("-1")]]


def test_public_files_give_the_known_lengths(answers):
    tours = 0
    for path, row in answers("tsplib").items():
        instance = tsp.read(path)
        assert instance.symmetric == (row["type"] == "TSP"), path
        assert instance.length(range(int(row["dimension"]))) == int(row["length_of_tour_1_to_n"]), path
        if (best := path.with_suffix(".opt.tour")).exists():
            assert instance.length(tour_in(best)) == int(row["optimum"]), path
            tours += 1
    assert tours >= 15


@pytest.mark.parametrize(
    ("layout", "numbers"),
    [
        ("FULL_MATRIX", "9 1 2 3 1 9 4 5 2 4 9 6 3 5 6 inf"),
        ("UPPER_ROW", "1 2 3 4 5 6"),
        ("LOWER_ROW", "1 2 4 3 5 6"),
        ("UPPER_COL", "1 2 4 3 5 6"),
        ("LOWER_COL", "1 2 3 4 5 6"),
        ("UPPER_DIAG_ROW", "0 1 2 3 0 4 5 0 6 0"),
        ("LOWER_DIAG_ROW", "0 1 0 2 4 0 3 5 6 0"),
        ("UPPER_DIAG_COL", "0 1 0 2 4 0 3 5 6 0"),
        ("LOWER_DIAG_COL", "0 1 2 3 0 4 5 0 6 0"),
    ],
)
def test_matrix_formats(read, layout, numbers):
    head = f"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}\nEDGE_WEIGHT_SECTION\n"
    assert read(head + numbers).weights.tolist() == [[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]]


@pytest.mark.parametrize(
    ("metric", "point", "distance"),
    [
        ("EUC_2D", "1.5 2", 3),
        ("EUC_3D", "2 3 6", 7),
        ("CEIL_2D", "1 1", 2),
        ("ATT", "10 0", 4),
        ("ATT", "30 10", 10),
        ("MAN_2D", "1.25 -3.25", 5),
        ("MAN_3D", "1 2 -3", 6),
        ("MAX_2D", "1 -4.5", 5),
        ("MAX_3D", "1 2 -8", 8),
        ("GEO", "0 -0.30", 56),
    ],
)
def test_metrics(read, metric, point, distance):
    origin = " 0" * len(point.split())
    instance = read(f"DIMENSION: 2\nEDGE_WEIGHT_TYPE: {metric}\nNODE_COORD_SECTION\n1{origin}\n2 {point}")
    assert instance.weights.tolist() == [[0, distance], [distance, 0]]


@pytest.mark.parametrize("clean", [POINTS, MATRIX], ids=["points", "matrix"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower(),
        lambda text: text.replace("\n", "  \n\n  "),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(": ", " : ").replace("SECTION", "SECTION:"),
        lambda text: text.replace(": ", " "),
        lambda text: text.replace("\nEOF\n", ""),
        lambda text: "Name of this round trip\n2024 edition\n# a remark\n" + text + "trailing words",
        lambda text: text.replace("TYPE: TSP", "COMMENT: one\nCOMMENT: Grötschel\nBEST_KNOWN: 14"),
    ],
)
def test_files_as_people_save_them(read, clean, save):
    assert np.array_equal(read(save(clean)).weights, read(clean).weights)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\0\1", "not plain text"),
        (POINTS.replace("TSP", "CVRP"), "line 2: TYPE 'CVRP' is not supported"),
        (POINTS.replace("EUC_2D", "XRAY1"), "line 4: EDGE_WEIGHT_TYPE 'XRAY1' is not supported"),
        (POINTS.replace(": 4", ": 85900"), "line 3: DIMENSION is '85900', outside the limits of 1 to 2,500"),
        (POINTS.replace(": 4", ": four"), "line 3: DIMENSION must be a whole number"),
        (POINTS.replace(": 4", ": 3"), "line 9: the city number is '4'"),
        (POINTS.replace("EOF", "DIMENSION: 5"), "line 10: DIMENSION was already given on line 3"),
        (POINTS.replace("3 3 4", "2 3 4"), "line 8: city 2 is listed twice"),
        (POINTS.replace("3 3 4", "3 3,5 4"), "line 8: '3,5' is not a number; .* point for decimals"),
        (POINTS.replace("3 3 4", "3 nan 4"), "line 8: coordinates must lie"),
        (POINTS.replace("3 3 4", "3 1e14 4"), "cities 1 and 3 are further apart"),
        (POINTS.replace("NODE_COORD_SECTION\n", ""), "line 5: expected a keyword"),
        (POINTS.replace("EOF", "EDGE_DATA_SECTION"), "line 10: 'EDGE_DATA_SECTION' is not supported"),
        (MATRIX.replace("1 0 7", "1 0 8"), "line 8: the weight 8 from city 2 to 3 differs .* ATSP"),
        (MATRIX.replace("7", "7.5"), "line 8: the weight 7.5 .* not a whole number"),
        (MATRIX.replace("7", "1e13"), "line 8: .* not within the limit"),
        (MATRIX.replace("FULL_MATRIX", "UPPER_ROW"), "line 9: .* needs 3 weights, but there are 9"),
        (fixing("1 2"), "line 11: .* end with -1"),
        (fixing("1 2\n1 3\n1 4\n-1"), "line 13: no tour has the edge 1 4"),
        (fixing("1 2\n2 3\n3 1\n-1"), "line 13: .* closes a cycle"),
        (fixing("1 2\n1 3\n-1", MATRIX.replace("TSP", "ATSP")), "line 12: no tour has the edge 1 3"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=rf"case\.tsp.*{message}") as caught:
        read(text)
    assert "\n" not in str(caught.value)


def test_fixed_edges(read):
    assert read(fixing("1 3\n3 1\n3 2\n-1")).fixed == ((0, 2), (2, 1))
    assert len(read(fixing("1 2 2 3 3 4 4 1 -1")).fixed) == 4
    assert not read(fixing("1 2\n-1", MATRIX.replace("TSP", "ATSP"))).symmetric


@pytest.mark.parametrize("text", [POINTS, MATRIX], ids=["points", "matrix"])
def test_a_file_cut_at_any_character_is_refused(read, text):
    for size in range(text.index("\nEOF")):
        with pytest.raises(InputError):
            read(text[:size])


@pytest.mark.parametrize("name", ["burma14.tsp", "gr17.tsp", "br17.atsp"])
def test_a_public_file_cut_at_any_line_is_refused(read, shared, name):
    lines = (shared / "tsplib" / name).read_text().split("EOF")[0].strip().splitlines()
    for count in range(len(lines)):
        with pytest.raises(InputError):
            read("\n".join(lines[:count]))


def test_missing_unreadable_and_oversized_files(read, tmp_path, monkeypatch):
    for path in (tmp_path / "absent.tsp", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            tsp.read(path)
    with pytest.raises(InputError, match="limit of 1,000,000 lines"):
        read(POINTS + "\n" * 1_000_000)
    monkeypatch.setattr(inputs, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="larger than the limit"):
        read(POINTS)


def test_write_tour(read, tmp_path):
    path = tmp_path / "four.tour"
    tsp.write_tour(path, read(POINTS), [1, 3, 2, 4])
    assert tour_in(path) == [0, 2, 1, 3]
    assert "COMMENT : Length 18\nTYPE : TOUR\nDIMENSION : 4\n" in path.read_text()
    with pytest.raises(ValueError, match="each of 1 to 4 once"):
        tsp.write_tour(path, read(POINTS), [0, 1, 2, 3])


def test_generated_files_are_readable_and_seeded(tmp_path):
    generate.main(["30", str(tmp_path / "random.tsp"), "--seed", "3"])
    assert tsp.read(tmp_path / "random.tsp").cities == 30
    assert (tmp_path / "random.tsp").read_text() == generate.generate(30, seed=3)
    assert generate.generate(30, seed=3).splitlines()[6:] != generate.generate(30, seed=4).splitlines()[6:]


def test_reading_does_not_import_numba(tmp_path):
    (tmp_path / "a.tsp").write_text(POINTS)
    (tmp_path / "a.kp").write_text("1 5\n2 3\n")
    code = (
        "import sys; from synchro.apps import knapsack, tsp; tsp.read('a.tsp'); knapsack.read('a.kp');"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
