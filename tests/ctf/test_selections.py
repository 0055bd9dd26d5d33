"""The files of --ir-frames-files and --run-time-span-file."""

from pathlib import Path

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from o2flow.ctf.selections import IrFrames, read_ir_frames, read_time_spans
from o2flow.errors import UserError


@pytest.mark.parametrize("form", ["vector", "tree"])
def test_o2s_classes_are_read(form):
    frames = read_ir_frames(Path(__file__).with_name(f"ir_frames_{form}.root"))

    assert frames.within(0, 2**32).tolist() == [(3569, 3 * 3564 - 1), (3564 * 4 * 10**9, 3564 * 4 * 10**9 + 7)]
    assert [len(frames.within(orbit, 1)) for orbit in range(4)] == [0, 1, 1, 0]


def test_bc_ranges_come_from_all_folders_and_faults_are_named(tmp_path):
    def write(*ranges):
        with uproot.recreate(tmp_path / "a") as file:
            file["metaData"] = "x"
            for number, (first, last) in enumerate(ranges):
                tree = file.mktree(f"DF_{number}/O2bcranges", {"fBCstart": "u8", "fBCend": "u8"})
                tree.extend({"fBCstart": np.array([first], "u8"), "fBCend": np.array([last], "u8")})
        return tmp_path / "a"

    assert read_ir_frames(write((50, 60), (1, 2))).within(0, 1).tolist() == [(1, 2), (50, 60)]
    with pytest.raises(UserError, match="a: range 1 ends at bunch crossing 1, before it begins"):
        read_ir_frames(write((0, 0), (2, 1)))
    with pytest.raises(UserError, match=r"no vector of IR frames.*it holds: metaData"):
        read_ir_frames(write())


@given(st.lists(st.tuples(st.integers(0, 30_000), st.integers(0, 9000)), max_size=9), st.integers(0, 9))
def test_ranges_in_any_order_are_found_where_they_touch(ranges, orbit):
    ranges = [(first, first + length) for first, length in ranges]
    touching = [(first, last) for first, last in ranges if first < (orbit + 2) * 3564 and last >= orbit * 3564]

    found = IrFrames(*np.array(ranges, int).reshape(-1, 2).T).within(orbit, 2)

    assert sorted(found.tolist()) == sorted(touching)


def spans(tmp_path, text, encoding="utf-8"):
    (tmp_path / "spans").write_text(text, encoding)
    return read_time_spans(tmp_path / "spans")


@pytest.mark.parametrize(
    "text",
    [
        "7 10 20\n8 5 5\n7 30 40",
        "# run from to\n\n7\t10\t20\tbad TPC\r\n 8;5;5;\n;;;\n7, 30, 40, 2 sectors off\n",
        'Bad periods of 2024\nRun,From,To\n"7","10","20"\n8,5.0,5.0\n7,30,40\n',
    ],
)
def test_spans_may_be_typed_in_many_ways(tmp_path, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        found = spans(tmp_path, text, encoding)
        assert (found.by_run, found.are_times) == ({7: [(10, 20), (30, 40)], 8: [(5, 5)]}, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7 1 2\n7 3", "line 2 must begin with a run"),
        ("7 1.7E+12 1.8E+12", "line 1 must begin with a run"),
        ("7;1,700,000;1,800,000", "without separators"),
        ("550 000;1 700;1 800", "without separators"),
        ("#REF!,1,2", "line 1 must begin with a run"),
        ("550.000;0;40", "line 1 must begin with a run"),
        ("7 9 8", "line 1 has a span from 9 back to 8"),
        ("7 1 2\n7 1700000000000 1700000000001", "line 2 mixes orbits with times"),
        ("7 1 1000000000000", "too large for an orbit and too small for a time"),
        ("some\nother text", "no line has three whole numbers"),
    ],
)
def test_what_is_no_span_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=f"cannot read .*spans: .*{message}"):
        spans(tmp_path, text)
