import bz2
import gzip
import lzma
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.io.tables import csv_table
from o2flow.io.tables import table as table_module
from o2flow.io.tables.table_file import table_writer, with_version
from o2flow.its.files.point_table import read_points

COORDINATES = st.floats(-1000, 1000, width=32)
ROWS = st.lists(st.tuples(COORDINATES, COORDINATES, COORDINATES, st.integers(-(2**63), 2**63 - 1)), max_size=5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def read(folder, content, name="points.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_points(folder / name)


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


@given(
    ROWS,
    st.sampled_from(["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    st.sampled_from([("", bytes), (".gz", gzip.compress), (".BZ2", bz2.compress), (".xz", lzma.compress)]),
)
def test_encoding_and_compression_change_nothing(folder, rows, encoding, packing):
    text = "x\ty\tz\tframe\tµ, mm\r\n" + "".join("\t".join(map(str, [*row, "é\r\n"])) for row in rows)
    suffix, pack = packing

    assert as_rows(read(folder, pack(text.encode(encoding)), f"points.csv{suffix}")) == rows


@pytest.mark.parametrize(
    "text",
    [
        '"x" "y" "z" "event"\n"1" 1.5 2 -3 1e+05\n"2" 4 5 6 7\n',  # write.table(points)
        "x\ty\tz\tevent\n17\t1.5\t2\t-3\t1e+05\n4\t4\t5\t6\t7\n",  # of a subset, with quote = FALSE and sep = "\t"
        '"x","y","z","event"\n"hit a",1.5,2,-3,1e+05\n"hit b",4,5,6,7\n',  # with sep = ","
        '"x" "y" "z" "event"\n1.5 2 -3 1e+05\n4 5 6 7\n',  # with row.names = FALSE
        '"";"x";"y";"z";"event"\n"1";1,5;2;-3;1e+05\n"2";4;5;6;7\n',  # write.csv2(points)
    ],
)
def test_the_row_names_of_r_shift_no_column(folder, text):
    assert as_rows(read(folder, text)) == [(1.5, 2, -3, 100_000), (4, 5, 6, 7)]


@pytest.mark.parametrize(
    "heading", ["eventID", "evt", "Event No", "Event #", "iEvt", "EventNumber", "fEventID", "rofID"]
)
def test_the_events_column_has_many_names(folder, heading):
    assert as_rows(read(folder, f"{heading},x,y,z\n7,1,2,3\n")) == [(1, 2, 3, 7)]


def test_a_frame_counts_before_an_event_and_a_timeframe_has_other_names_too(folder):
    table = read(folder, "evt,event,x,y,z,frame,tfCounter,sigmaZ\n9,8,1,2,3,7,6,0.5\n")

    assert (as_rows(table), table.ignored) == ([(1, 2, 3, 7)], ["evt", "event"])
    assert (table.columns["timeframe"].tolist(), table.columns["sigma_z"].tolist()) == ([6], [0.5])


ROW = np.arange(35_000)  # of particles with 7 points each, from the inside out


def read_with(folder, name, **others):
    points = {"x": 2.0 + 5 * (ROW % 7), "y": 0 * ROW, "z": 0 * ROW, **others}
    table_writer(folder / name)(folder / name, {key: values[: len(ROW)] for key, values in points.items()})
    return read_points(folder / name)


@pytest.mark.parametrize("name", ["points.csv", "points.parquet"])
@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("mcEvent", ROW % 3),
        ("collision_id", ROW // 16_384),
        ("Ereignis", ROW // 140),
        ("file", (ROW // 5000).astype(str)),
    ],
)
def test_an_unused_column_that_may_be_the_events_is_ambiguous(folder, name, heading, values):
    with pytest.raises(UserError, match=f"no column frame or event, but '{heading}' may tell its events apart"):
        read_with(folder, name, **{heading: values})
    assert read_with(folder, name, **{heading: values}, frame=0 * ROW).ignored == [heading]


@pytest.mark.parametrize("name", ["points.csv", "points.parquet"])
def test_the_usual_columns_of_one_event_are_not_ambiguous(folder, name):
    others = {"hit_id": ROW, "particle": ROW // 7, "charge": ROW // 7 % 3 - 1, "is_decay": ROW // 7 % 50 // 49}
    others |= {"module": ROW % 7, "is_noise": ROW // 30_000, "trigger": 0 * ROW, "first_event": ROW // 3500}

    assert read_with(folder, name, **others, timeframe=ROW // 3500).ignored == list(others)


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
        (gzip.compress(b"x,y,z\n", mtime=0), "no text in UTF-8 or UTF-16, nor named as compressed"),
        ("x,y,z,sigma_z [µm]\n", r"its column 'sigma_z \[µm\]' has another unit"),
        ("x\n1\n", "no header with several columns"),
        ("x y z\n1.5 2 3 4\n", "line 2 has 4 fields, but the header has 3"),
        ("event x y z\n1 2 3 4 5\n1 6 7 8 9\n", "line 2 has 5 fields, but the header has 4"),
        ("x,y,z,evt,Event No\n", "2 columns named frame: 'evt', 'Event No'"),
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


@pytest.mark.parametrize(("limit", "cause"), [("MAX_LINES", "lines"), ("MAX_CHARACTERS", "characters")])
def test_the_size_is_checked_after_decompression_and_before_any_row(folder, monkeypatch, limit, cause):
    monkeypatch.setattr(csv_table, limit, 5000)

    with pytest.raises(UserError, match=f"more than the limit of 5,000 {cause}"):
        read(folder, gzip.compress(b"x,y,z\nbad\n" + b"\n" * 5000), "points.csv.gz")


def test_a_compressed_table_that_is_cut_short_is_refused(folder):
    with pytest.raises(UserError, match=r"points\.csv\.gz: it is damaged \(Compressed file ended"):
        read(folder, gzip.compress(b"x,y,z\n1,2,3\n")[:-4], "points.csv.gz")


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
