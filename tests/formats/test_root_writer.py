import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import uproot

from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.root.reading import check_seal, root_directory
from o2flow.io.root.writer import Compression, Lists, RootWriter

FORMAT = Format("test", 1)
RECORD = np.dtype([("noise", "u4"), ("pair", "f4", (2,)), ("flag", "?"), ("wide", "i8"), ("short", "u2")])


def branches(counts):
    rng, size = np.random.default_rng(sum(counts)), sum(counts)
    records = np.zeros(size, RECORD)
    records["noise"], records["pair"] = rng.integers(0, 2**32, size), rng.integers(0, 9, (size, 2))
    records["flag"], records["wide"], records["short"] = np.arange(size) % 3, -np.arange(size), 513
    columns = {name: records[name] for name in ("noise", "flag", "wide", "short")}
    return {
        "number": np.arange(len(counts), dtype=np.uint32),
        "matrix": rng.random((len(counts), 2, 3)),
        "Item": Lists(counts, columns | {"first": records["pair"][:, 0], "second": records["pair"][:, 1]}),
        "Backwards": Lists(counts, np.arange(size, dtype=np.int16)[::-1]),
    }


def columns_of(name, branch):
    """By branch: all values in a row, and each entry's number of them."""
    if not isinstance(branch, Lists):
        return {name: (branch, None)}
    columns = {"": branch.values} if isinstance(branch.values, np.ndarray) else branch.values
    lists = {f"{name}_{column}".rstrip("_"): (values, branch.counts) for column, values in columns.items()}
    return {f"n{name}": (np.array(branch.counts, np.int32), None), **lists}


def assert_holds(path, tree_name, batches):
    expected = [{key: each for item in batch.items() for key, each in columns_of(*item).items()} for batch in batches]
    with root_directory(path) as file:
        assert file[tree_name].keys() == list(expected[0])
        for name, found in file[tree_name].arrays(library="np").items():
            values, counts = zip(*(batch[name] for batch in expected), strict=True)
            if counts[0] is not None:
                assert list(map(len, found)) == np.concatenate(counts).tolist()
                found = np.concatenate(found)
            assert (found.dtype, found.shape) == (values[0].dtype, np.concatenate(values).shape)
            assert found.tobytes() == np.concatenate(values).tobytes()
    with path.open("rb") as stream:
        assert check_seal(stream)


@pytest.mark.parametrize("compression", Compression)
@pytest.mark.parametrize(
    "counts", [[[0]], [[3, 0, 500], [], [70_000], [1], [300_000, 2], [5]]], ids=["empty", "small and large"]
)
def test_uproot_reads_what_was_written(tmp_path, counts, compression):
    batches = list(map(branches, counts))
    with RootWriter(tmp_path / "file.root", FORMAT, compression=compression) as writer:
        for batch in batches:
            writer.extend("tree", batch)

    assert_holds(tmp_path / "file.root", "tree", batches)


@pytest.mark.parametrize("seed", range(12))
def test_any_columns_come_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    types = rng.choice(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"], rng.integers(1, 6))
    shapes = [(), (), (3,), (2, 2)]

    def column(number, rows):
        """Some shrink, some do not, and none is contiguous."""
        shape = (2 * rows, *shapes[(seed + number) % 4])
        return rng.integers(0, rng.choice([2, 2**62]), shape).astype(types[number])[::2]

    def batch():
        counts = rng.integers(0, rng.choice([2, 100, 50_000]), rng.integers(1, 5))
        lists = Lists(counts, {f"c{number}": column(number, counts.sum()) for number in range(len(types))})
        return {"Item": lists, **{f"plain{number}": column(number, len(counts)) for number in range(len(types))}}

    batches = [batch() for _ in range(rng.integers(1, 6))]
    with RootWriter(tmp_path / "file.root", FORMAT, compression=list(Compression)[seed % 3]) as writer:
        for each in batches:
            writer.extend("tree", each)

    assert_holds(tmp_path / "file.root", "tree", batches)


def test_trees_in_directories_fill_side_by_side(tmp_path):
    names, batches = ["DF_1/O2track", "DF_1/deeper/O2track", "DF_2/O2track"], [branches([4, 200_000]), branches([1])]
    with RootWriter(tmp_path / "file.root", FORMAT) as writer:
        writer.store_map("metaData", {"Run": "3", "DataType": "RAW"})
        for batch in batches:
            for name in names:
                writer.extend(name, batch)
        writer.finish_tree(names[0])
        writer.store_text("DF_2/note", "µ" * 300)

    for name in names:
        assert_holds(tmp_path / "file.root", name, batches)
    with root_directory(tmp_path / "file.root") as file:
        assert (file["DF_2/note"], file.classname_of("metaData")) == ("µ" * 300, "TMap")


def test_hundreds_of_short_baskets_at_once(tmp_path):
    batch = {f"branch{number}": np.full(2, number) for number in range(600)}
    with RootWriter(tmp_path / "file.root", FORMAT) as writer:
        writer.extend("tree", batch)

    assert_holds(tmp_path / "file.root", "tree", [batch])


def test_small_entries_share_a_basket_and_a_large_one_lies_alone(tmp_path):
    with RootWriter(tmp_path / "file.root", FORMAT) as writer:
        for count in (5, 5, 5, 1_000_000, 5, 5):
            writer.extend("tree", {"values": Lists([count], np.zeros(count))})

    with root_directory(tmp_path / "file.root") as file:
        assert file["tree/values"].entry_offsets == [0, 3, 4, 6]
        assert file["tree/nvalues"].entry_offsets == [0, 6]


def test_a_long_file_comes_back_though_its_source_is_overwritten_at_once(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2**62, 2_000_000)
    values, number = noise.copy(), np.zeros(1, np.int32)
    with RootWriter(tmp_path / "long.root", FORMAT) as writer:
        for _ in range(11):
            writer.extend("tree", {"number": number, "values": Lists([len(values)], values)})
            values += 1
            number += 1

    with uproot.open(tmp_path / "long.root") as file:
        entries = file["tree"].iterate(step_size=1, library="np")
        assert [(*entry["number"], *np.unique(entry["values"][0] - noise)) for entry in entries] == [
            (number, number) for number in range(11)
        ]
    (tmp_path / "long.root").unlink()


@pytest.fixture
def room_for_a_megabyte():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("writes", [1, 5])
def test_a_full_disk_is_reported_even_for_the_last_write(tmp_path, room_for_a_megabyte, writes):
    with (
        pytest.raises(UserError, match=r"cannot write .*full\.root: File too large"),
        RootWriter(tmp_path / "full.root", FORMAT) as writer,
    ):
        for _ in range(writes):
            writer.extend("tree", branches([400_000]))


def test_a_disk_without_any_room_is_reported():
    with pytest.raises(UserError, match="cannot write /dev/full: No space left"):
        RootWriter(Path("/dev/full"), FORMAT).close()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"Item": Lists([3], np.zeros(2, "f4"))}, "Item has 2 values for 3 rows"),
        ({"Item": Lists([2**29], np.broadcast_to(np.float32(0), 2**29))}, "Item exceeds the 2 GiB"),
        ({"Item": Lists([1], np.zeros(1, "f8"))}, "differ from the first ones in the branch Item"),
        ({"extra": np.zeros(1)}, "differ from the first ones in the branch extra"),
        ({"number": np.zeros(2)}, r"different numbers of entries: \[1, 2\]"),
    ],
)
def test_entries_that_cannot_be_stored_are_refused_and_leave_the_file_whole(tmp_path, given, cause):
    good = {"number": np.ones(1), "Item": Lists([2], np.ones(2, "f4"))}
    with RootWriter(tmp_path / "file.root", FORMAT) as writer:
        writer.extend("tree", good)
        with pytest.raises(UserError, match=cause):
            writer.extend("tree", good | given)

    assert_holds(tmp_path / "file.root", "tree", [good])
