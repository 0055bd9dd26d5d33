import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.messages.arrays import encode_dtype, view_table
from o2flow.messages.table import Run, Table, runs_of

STATE = np.dtype([("x", "f4"), ("cov", "f4", (3,))])
ROW = np.dtype([("state", STATE), ("frame", "i4"), ("sizes", "u8"), ("chip", "u2")])

numbers = st.sampled_from(["u1", "i2", "f4", "i4", "f8", "u8"]).map(np.dtype)
cells = numbers | st.tuples(numbers, st.integers(2, 4)).map(lambda pair: np.dtype((pair[0], (pair[1],))))


def structs(fields):
    lists = st.lists(fields, min_size=1, max_size=4)
    return lists.map(lambda types: np.dtype([(f"f{number}", one) for number, one in enumerate(types)]))


def random_records(dtype, rows):
    return np.random.default_rng(rows).integers(256, size=rows * dtype.itemsize, dtype=np.uint8).view(dtype)


records = st.builds(random_records, structs(cells | structs(cells)), st.sampled_from([0, 1, 15, 16, 17, 5000]))


def test_a_column_lies_at_its_offset_times_the_pitch():
    table = Table.of(np.array([((1, (2, 3, 4)), 5, 6, 7), ((8, (9, 10, 11)), 12, 13, 14)], ROW))

    assert runs_of(ROW) == (Run(0, 4, 5), Run(20, 8, 1), Run(28, 2, 1))
    assert table.pitch == 16
    assert table.memory[8 * 16 :].view("f4")[:2].tolist() == [3, 10]
    assert table.memory[28 * 16 :].view("u2")[:2].tolist() == [7, 14]
    assert table["state"]["cov"].tolist() == [[2, 3, 4], [9, 10, 11]]
    assert table["frame"].flags.c_contiguous


@given(records, st.integers(-20, 20), st.integers(-20, 6000))
def test_a_table_selects_what_its_records_do(records, first, end):
    table, mask = Table.of(records), np.arange(len(records)) % 3 == 0
    for key in (slice(None), slice(first, end), slice(None, None, -2), mask, np.flatnonzero(mask)[::-1]):
        assert table[key].tobytes() == records[key].tobytes()
        for name in records.dtype.names:
            assert table[key][name].tobytes() == records[key][name].tobytes()
    assert Table.joined([table[:first], table[first:]]).tobytes() == records.tobytes()


@given(records, st.integers(0, 20))
def test_a_table_comes_back_from_its_payload(records, first):
    sent = Table.of(records)[first:].rebased()
    received = view_table(b"head" * 2 + sent.memory.tobytes(), 8, encode_dtype(sent.dtype), len(sent), sent.pitch)

    assert received.tobytes() == records[first:].tobytes()
    assert not received.memory.flags.writeable


def test_a_large_table_is_transposed_whole_by_threads_into_reused_records():
    records, room = random_records(ROW, 400_003), random_records(ROW, 500_000)
    tail = room[len(records) :].tobytes()

    assert Table.of(records).to_records(room).tobytes() == records.tobytes()
    assert room[len(records) :].tobytes() == tail


def test_columns_and_slices_are_views():
    table = Table.of(np.zeros(40, ROW))
    table[17:19]["state"]["cov"][:, 1] = 5
    table[38:]["chip"] = 9

    assert np.flatnonzero(np.asarray(table)["state"]["cov"][:, 1]).tolist() == [17, 18]
    assert table["chip"].sum() == 18


def test_plain_numbers_make_no_table():
    with pytest.raises(TypeError, match="named columns"):
        Table.of(np.zeros(3))
