import itertools
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from o2flow.messages import headers
from o2flow.messages.arrays import decode_dtype, encode_dtype, payload_bytes, view_payload
from o2flow.messages.data_type import DataType, Pattern

numbers = st.integers(0, 2**64 - 1)
names = st.text("ABC_xyz09", min_size=1, max_size=4)
data_types = st.builds(DataType, names, names, st.integers(0, 2**32 - 1))
segments = st.none() | st.builds(headers.Segment, numbers, numbers, numbers)
shapes = st.lists(numbers, max_size=3).map(tuple)
parts = st.builds(headers.Part, data_types, names, shapes, st.none() | numbers, segments, numbers)
requests = st.builds(headers.ConditionRequest, names, numbers, st.none() | names, st.booleans())
subspecs = st.sampled_from(["*", "0", "1", "!0", "!1"])
patterns = st.builds("{}/{}/{}".format, st.sampled_from("AB*"), st.sampled_from("AB*"), subspecs).map(Pattern.parse)
all_headers = st.one_of(
    st.builds(
        headers.Data,
        numbers,
        st.builds(headers.Timing, numbers, numbers, numbers, numbers),
        st.lists(parts, max_size=3).map(tuple),
        st.none() | names,
        st.booleans(),
    ),
    st.builds(headers.Done, numbers),
    requests,
    st.builds(headers.Condition, requests, names, names, numbers, numbers),
    st.builds(headers.EndOfStream, numbers),
    st.sampled_from([headers.Consumed(), headers.Restarted()]),
)


def round_trip(array):
    return view_payload(payload_bytes(array).tobytes(), 0, encode_dtype(array.dtype), array.shape)


@given(names, all_headers)
def test_a_header_comes_back_with_all_its_types(sender, header):
    assert repr(headers.decode(headers.encode(sender, header))) == repr((sender, header))


@given(all_headers, st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_header_raises_nothing_but_value_error(header, position, damage):
    encoded = headers.encode("sender", header)
    position %= len(encoded)
    with suppress(ValueError):
        headers.decode(encoded[:position] + damage + encoded[position + 1 :])


def test_another_version_is_refused():
    with pytest.raises(ValueError, match="version 1, not 3"):
        headers.decode(msgpack.packb((1, 1, "sender", (0,))))


@given(data_types)
def test_a_data_type_reads_back_from_its_text(data_type):
    assert DataType.parse(str(data_type)) == data_type


@pytest.mark.parametrize("text", ["", "/A/0", "ITS", "ITS/SEVENTEEN_LETTERS/0", "ITS/A/x", "ITS/A/-1"])
def test_a_bad_data_type_is_a_parse_error(text):
    with pytest.raises(ValueError, match="Parse error"):
        DataType.parse(text)


@given(patterns, patterns)
def test_two_patterns_overlap_if_a_data_type_matches_both(first, second):
    every_type = [DataType(*parts) for parts in itertools.product("AB", "AB", range(3))]

    assert first.overlaps(second) == any(first.matches(each) and second.matches(each) for each in every_type)


@pytest.mark.parametrize(
    ("text", "matched"),
    [("*", [0, 1, 16]), ("A", [0, 1, 16]), ("A/B/!0", [1, 16]), ("A/B/0x10", [16]), ("A/*/01", [1]), ("a", [])],
)
def test_a_pattern_matches_as_in_o2(text, matched):
    assert [n for n in (0, 1, 16) if Pattern.parse(text).matches(DataType("A", "B", n))] == matched


@given(
    numpy_st.arrays(
        numpy_st.integer_dtypes() | numpy_st.array_dtypes(numpy_st.integer_dtypes(), allow_subarrays=True),
        numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_an_array_comes_back_in_any_memory_order(array):
    for view in (array, array.T):
        np.testing.assert_array_equal(round_trip(view), view, strict=True)


def test_nested_and_padded_records_keep_their_layout():
    inner = np.dtype([("flag", "u1"), ("cov", "f8", (2, 3))], align=True)
    records = np.ones(5, np.dtype([("chip", "u2"), ("state", inner), ("last", "u1")], align=True))

    np.testing.assert_array_equal(round_trip(records[::2]), records[::2], strict=True)


def test_python_objects_do_not_travel():
    with pytest.raises(ValueError, match="Python objects"):
        encode_dtype(np.dtype([("pointer", "O")]))
    with pytest.raises(ValueError, match="Python objects"):
        decode_dtype("'|O'")
