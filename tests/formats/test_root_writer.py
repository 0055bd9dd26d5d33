import resource
import signal

import awkward
import numpy as np
import pytest
import uproot

from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.root.seal import BLOCK_BYTES
from o2flow.io.root.writer import Lists, RootWriter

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


def as_awkward(branch):
    if not isinstance(branch, Lists):
        return branch
    values = branch.values if isinstance(branch.values, np.ndarray) else awkward.zip(branch.values)
    return awkward.unflatten(values, branch.counts)


def described(path, is_sealed):
    """The books of the tree and of each branch, and every basket's header and content."""
    with uproot.open(path) as file:
        tree = file["tree"]
        found = {name: tree.member(name) for name in ("fEntries", "fTotBytes", "fZipBytes")}
        for name, branch in tree.items():
            books = [branch.member(name) for name in ("fEntries", "fTotBytes", "fZipBytes", "fEntryOffsetLen")]
            baskets = [branch.basket(number) for number in range(branch.num_baskets)]
            found[name] = (
                (branch.title, branch.typename, branch.entry_offsets, books),
                branch.member("fLeaves")[0].member("fMaximum"),
                [(basket.members | {"fDatime": 0}, basket.raw_data.tobytes()) for basket in baskets],
            )
        seal_bytes = 8 * -(-file.file.fEND // BLOCK_BYTES) + 28 if is_sealed else 0
        assert file.file.fEND + seal_bytes == path.stat().st_size
        return found


@pytest.mark.parametrize(
    "batches",
    [[[0]], [[3, 0, 500], [70_000], [1], [150_000, 2]], [[size] for size in range(12)], [[2_200_000]]],
    ids=["empty", "growing", "more baskets than the first books hold", "two blocks in a basket"],
)
def test_the_file_is_what_uproot_alone_would_write(tmp_path, batches):
    with RootWriter(tmp_path / "ours.root", FORMAT) as ours:
        for counts in batches:
            ours.extend("tree", branches(counts))
    with uproot.recreate(tmp_path / "uproots.root", compression=uproot.LZ4(1)) as file:
        arrays = [{name: as_awkward(branch) for name, branch in branches(counts).items()} for counts in batches]
        tree = file.mktree("tree", {name: awkward.type(array).content for name, array in arrays[0].items()})
        for batch in arrays:
            tree.extend(batch)

    assert described(tmp_path / "ours.root", is_sealed=True) == described(tmp_path / "uproots.root", is_sealed=False)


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


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        (Lists([3], {"a": np.zeros(3), "b": np.zeros(2)}), "Item_b has 2 values for 3 rows"),
        (Lists([2**29], np.broadcast_to(np.float32(0), 2**29)), "Item exceeds the 2 GiB"),
    ],
)
def test_columns_that_cannot_be_stored_are_refused(tmp_path, lists, cause):
    with RootWriter(tmp_path / "file.root", FORMAT) as writer, pytest.raises(UserError, match=cause):
        writer.extend("tree", {"Item": lists})
