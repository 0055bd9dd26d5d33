import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.files import table as table_module
from o2flow.files.table_file import table_writer, with_version
from o2flow.its.point_table import read_points

COORDINATES = st.floats(-1000, 1000, width=32)
ROWS = st.lists(st.tuples(COORDINATES, COORDINATES, COORDINATES, st.integers(-(2**63), 2**63 - 1)), max_size=5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def read(folder, content):
    (folder / "points.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_points(folder / "points.csv")


def as_rows(table, dtype=np.float64):
    columns = [*(table.columns[name].astype(dtype) for name in "xyz"), table.columns["frame"]]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@given(
    rows=ROWS,
    order=st.permutations(range(5)),
    separator=st.sampled_from([",", ", ", ";", "\t", "|", " ", "   "]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "sep=;\n", "Points in x, y and z\n\n", "# x y z frame\n", "# "]),
    filler=st.sampled_from(["", "\n", " \n", "# a remark, with; signs\n"]),
    headings=st.sampled_from([("x", "y", "z", "frame"), ("X", "Y", "Z", "Event"), ("x[cm]", "y_cm", "Z(cm)", "ROF")]),
    decimal_comma=st.booleans(),
    quoted=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(
    folder, rows, order, separator, line_end, top, filler, headings, decimal_comma, quoted
):
    def line(cells):
        cells = [str(cells[index]).replace(".", "," if decimal_comma else ".") for index in order]
        return separator.join(f'"{cell}"' if quoted or "," in cell else cell for cell in cells) + "\n"

    if top == "# ":  # as numpy.savetxt writes a header
        filler = ""
    text = top + line([*headings, "note"]) + "".join(filler + line([*row, "é"]) for row in rows)

    table = read(folder, text.replace("\n", line_end))

    assert (as_rows(table), table.ignored) == (rows, ["note"])


@given(ROWS, st.sampled_from(["points.csv", "points.PARQUET"]))
def test_what_is_written_is_read_back_exactly(folder, rows, name):
    records = np.array(rows, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("frame", "i8")])

    table_writer(folder / name)(folder / name, with_version({key: records[key] for key in records.dtype.names}, 1))

    assert as_rows(read_points(folder / name), np.float32) == rows


@given(
    st.sampled_from([b"", b"x,y,z\n", b"x y z frame\n1 2 3 4\n", b"PAR1"]),
    st.binary() | st.text('xyz,;"# \n\r1.e-').map(str.encode),
)
def test_any_bytes_give_a_table_or_a_cause(folder, start, rest):
    try:
        table = read(folder, start + rest)
    except UserError as error:
        assert "points.csv" in str(error)
        assert "damaged" not in str(error) or (start + rest).startswith(b"PAR1")
    else:
        assert {len(values) for values in table.columns.values()} == {len(table.lines)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("x,y,zz\n", "lacks the column z; its columns are 'x', 'y', 'zz'. Did you mean zz"),
        ("x [mm],y [mm],z [mm]\n", "lacks the columns x, y, z"),
        ("1,2,3\n", "lacks the columns x, y, z; its columns are '1'"),
        ("x,y,z,X\n", "2 columns named x"),
        ("title\nx,y,z\n\n1,,3\n", "line 4: y is empty"),
        ("x,y,z\n#N/A,2,3\n", "line 2: x is '#N/A', which is not a number"),
        ("x,y,z\n1,2,3\n1,2", "line 3 has 2 fields, but the header has 3"),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal commas need quotes"),
        ('x,y,z\n1,2,"3\n', "a quote is misplaced"),
        ("x;y;z;event\n1;2;3;1.000\n", "line 2: frame is '1.000', which may mean thousands"),
        ("x,y,z,format_version\n1,2,3,2\n", "line 2 has format_version 2"),
        ("x,y,z\n".encode("utf-16"), "save it as CSV in UTF-8"),
        ("x,y,z\n" + "1" * 70_000, "line 2 has more than 65,536 characters"),
    ],
    ids=lambda content: repr(content[:30]),
)
def test_a_bad_table_is_refused_with_its_cause(folder, content, cause):
    with pytest.raises(UserError, match=rf"points\.csv: .*{cause}"):
        read(folder, content)


def test_rows_keep_their_lines_through_a_long_table(folder):
    table = read(folder, "x,y,z\n" + "1,2,3\n\n" * 20_000)

    assert table.place(19_999) == "line 40000"


@pytest.mark.parametrize("name", ["points.csv", "points.parquet"])
def test_the_number_of_rows_is_limited(folder, monkeypatch, name):
    table_writer(folder / name)(folder / name, dict.fromkeys("xyz", np.ones(3)))
    monkeypatch.setattr(table_module, "MAX_ROWS", 2)

    with pytest.raises(UserError, match="more than 2 rows"):
        read_points(folder / name)


def test_parquet_has_nulls_and_categories_but_no_numbers_as_text(folder):
    columns = {"X": [1.0, None], "y": [1, 2], "z": [1, None], "event": pyarrow.array([7, 9]).dictionary_encode()}
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "good")
    pyarrow.parquet.write_table(pyarrow.table(columns | {"y": ["1", "2"]}), folder / "bad")

    np.testing.assert_equal(as_rows(read_points(folder / "good")), [(1, 1, 1, 7), (np.nan, 2, np.nan, 9)])
    with pytest.raises(UserError, match="column y holds string"):
        read_points(folder / "bad")


def test_parquet_without_pyarrow_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)

    for attempt in lambda: read(folder, b"PAR1"), lambda: table_writer(folder / "tracks.parquet"):
        with pytest.raises(UserError, match=r"o2flow\[parquet\]"):
            attempt()
