import resource
import signal

import numpy as np
import pytest
import uproot

from o2flow.errors import UserError
from o2flow.io.formats import Format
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
