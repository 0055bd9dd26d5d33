import hashlib
import struct

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from o2flow.errors import FormatError, UserError
from o2flow.io.timeframe_file import TimeframeFile, TimeframeWriter
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe, checksum, decode_header, decode_timeframe

READER, WRITER = "o2flow-timeframe-reader-workflow", "o2flow-timeframe-writer-workflow"
EXAMPLE = [
    Timeframe(Timing(7, 8, 9, 10), {DataType("A", "B", 1): np.arange(6, dtype="<u2").reshape(2, 3)}),
    Timeframe(
        Timing(9), {DataType("A", "C"): np.ones(2, [("x", "<f4"), ("n", "u1")]), DataType("A", "D"): np.zeros(0)}
    ),
]

arrays = numpy_st.arrays(
    numpy_st.integer_dtypes() | numpy_st.array_dtypes(numpy_st.integer_dtypes(), allow_subarrays=True),
    numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3),
)
timeframes = st.builds(
    Timeframe,
    st.builds(Timing, *[st.integers(0, 2**32 - 1)] * 4),
    st.dictionaries(st.builds(DataType, st.just("A"), st.sampled_from("BC"), st.integers(0, 3)), arrays, max_size=3),
)
anything = st.recursive(
    st.none() | st.integers(-1, 2**64 - 1) | st.sampled_from(["A/B/0", "'<u1'", "'|O'", "'V0'", "[", "()", b"", 0, 1]),
    lambda inner: st.lists(inner, max_size=5),
)


def write(path, content):
    writer = TimeframeWriter(path)
    for timeframe in content:
        writer.write(timeframe)
    writer.close()
    return path


def read(path):
    with TimeframeFile(path) as file:
        return [file.read(entry) for entry in range(len(file))]


@given(st.lists(timeframes, max_size=3))
def test_any_messages_come_back(tmp_path_factory, content):
    found = read(write(tmp_path_factory.getbasetemp() / "any.o2tf", content))

    assert [(each.timing, list(each.arrays)) for each in found] == [
        (each.timing, list(each.arrays)) for each in content
    ]
    for ours, theirs in zip(found, content, strict=True):
        for data_type, array in theirs.arrays.items():
            np.testing.assert_array_equal(ours.arrays[data_type], array, strict=True)


def test_version_1_keeps_its_bytes(tmp_path):
    assert hashlib.sha256(write(tmp_path / "f", EXAMPLE).read_bytes()).hexdigest()[:16] == "511fcd9b1945dddd"


def test_every_flipped_bit_and_every_cut_is_noticed(tmp_path):
    whole = write(tmp_path / "f", EXAMPLE).read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in range(8)
    ]

    for damaged in (*flipped, *(whole[:length] for length in range(len(whole))), whole + b"\0"):
        (tmp_path / "f").write_bytes(damaged)
        with pytest.raises(UserError, match=f"cannot read .*{tmp_path}/f: "):
            read(tmp_path / "f")


@given(anything, anything, st.lists(st.tuples(*[anything] * 5), max_size=2))
def test_a_wrong_header_with_a_right_checksum_is_a_format_error(timing, why_dropped, parts):
    body = msgpack.packb((0, timing or (1, 2, 3, 4), parts, why_dropped))
    try:
        header = decode_header(msgpack.packb(("o2flow-timeframe", 1, body, checksum(body))), 0)
        assert not decode_timeframe(header, [b""] * len(parts)).arrays
    except FormatError:
        pass


def test_a_later_version_is_named(tmp_path):
    (tmp_path / "f").write_bytes(b"O2FLOWTF" + struct.pack("<I", 2))

    with pytest.raises(UserError, match="it has timeframe file version 2, and this o2flow reads version 1"):
        read(tmp_path / "f")


def test_a_recording_replays_and_is_recorded_again_to_the_same_bytes(bench):
    bench.run(f"toy counter --size 100000 --configKeyValues HBFUtils.runNumber=7 | {WRITER} --dataspec 'x:TOY'")

    run = bench.run(f"{READER} --loop 1 | toy doubler | toy summer; {READER} | {WRITER} --outfile again.o2tf")

    assert run.code == 0, run.log
    assert bench.sums() == [[n * 100_000, n * 200_000] for n in (1, 2, 3)] * 2
    assert [(*row["timing"][:3], row["odd"]) for row in bench.rows()[2:5]] == [
        (2, 256, 7, None),
        (3, 0, 7, None),
        (4, 128, 7, 1),
    ]
    assert (bench.work / "again.o2tf").read_bytes() == (bench.work / "timeframes.o2tf").read_bytes()


def test_data_that_a_file_lacks_is_named(bench):
    write(bench.work / "timeframes.o2tf", EXAMPLE)

    assert (
        "Timeslice 0 has come from timeframe-reader without TOY/RECORDS/0" in bench.run(f"{READER} | toy doubler").log
    )
