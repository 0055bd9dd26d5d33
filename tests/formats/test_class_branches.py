"""Branches of C++ classes. scripts/check_root.py has ROOT itself read them."""

import numpy as np
import pytest

from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.layouts import checksum_of, layout, member_types, named, vector_of
from o2flow.io.root.objects import read_object
from o2flow.io.root.reading import raw_bytes, root_directory
from o2flow.io.root.root_classes import ROOT_CLASSES
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.root.writer import Objects, RootWriter, Vectors

FORMAT = Format("test", 1)
TRACK, BLOCK = "o2::its::TrackITS", "o2::ctf::Block<unsigned int>"
SHAPES = (
    layout("Base", 1, "short mBase"),
    layout("Point", 0, "float mX; float mY"),
    layout(
        "Shape", 2, "BASE Base; Point mCentre; Point mCorners[2]; int mSize; double* mData[mSize]; vector<int> mIds"
    ),
)


def tracks(counts, rng):
    types = member_types(TRACK, O2_CLASSES)
    return {path: rng.integers(0, 100, (sum(counts), *dtype.shape)) for path, dtype in types.items()}


def shape(size):
    corners = [{"mX": size, "mY": 1}, {"mX": 2, "mY": 3}]
    own = {"mSize": size, "mData": [np.arange(size // 2), np.arange(size - size // 2)], "mIds": [7] * (size % 3)}
    return {"mBase": -size % 100, "mCentre": {"mX": 0.5, "mY": size}, "mCorners": corners, **own}


def entries(counts, rng):
    shapes = list(map(shape, counts))
    return {
        "Track": Vectors(TRACK, counts, tracks(counts, rng), O2_CLASSES),
        "Index": Vectors("int", counts, np.arange(sum(counts))),
        "Split.": Objects("Shape", shapes, SHAPES),
        "Whole": Objects("Shape", shapes, SHAPES, is_split=False),
    }


def write(path, batches):
    with RootWriter(path, FORMAT) as writer:
        for batch in batches:
            writer.extend("tree", batch)
    return path


def stored_bytes(*paths):
    found = {}
    for path in paths:
        with root_directory(path) as file:
            for branch in file["tree"].values():
                baskets = [branch.basket(number).data.tobytes() for number in range(branch.num_baskets)]
                found[branch.name] = found.get(branch.name, b"") + b"".join(baskets)
    return found


@pytest.mark.parametrize("counts", [[[2, 0, 3]], [[0], [1], [30_000], [4, 4]]])
def test_uproot_reads_every_member(tmp_path, counts):
    batches = [entries(each, np.random.default_rng(1)) for each in counts]
    counts = [count for each in counts for count in each]

    with root_directory(write(tmp_path / "file.root", batches)) as file:
        tree = file["tree"]
        for path, dtype in member_types(TRACK, O2_CLASSES).items():
            expected = np.concatenate([batch["Track"].values[path] for batch in batches]).astype(dtype.base)
            if path.endswith(".mID"):  # ROOT leaves this class whole: a byte count, a version and the number
                expected, path = (
                    np.c_[np.tile([64, 0, 0, 3, 0, 2], (len(expected), 1)), expected].astype("u1"),
                    path[:-4],
                )
            branch = tree["Track"]["Track." + path + "".join(f"[{length}]" for length in dtype.shape)]
            assert np.concatenate(branch.array(raw_bytes(), library="np")).tobytes() == expected.tobytes()
        assert list(map(len, tree["Track"]["Track.mC[15]"].array(library="np"))) == counts
        assert list(map(len, tree["Index"].array(library="np"))) == counts
        assert tree["Split.mCentre.mY"].array(library="np").tolist() == counts
        assert tree["Split.mBase"].array(library="np").tolist() == [-count % 100 for count in counts]
        for count, stored in zip(counts, tree["Whole"].array(raw_bytes(), library="np"), strict=True):
            assert np.concatenate(shape(count)["mData"], dtype=">f8").tobytes() in stored.tobytes()


def test_a_whole_object_is_read_by_its_layout(tmp_path):
    block = {"nDict": 1, "nData": 2, "nLiterals": 0, "nStored": 3, "payload": np.array([5, 2**32 - 1, 0], "u4")}
    write(tmp_path / "file.root", [{"Block": Objects(BLOCK, [block], O2_CLASSES, is_split=False)}])

    with root_directory(tmp_path / "file.root") as file:
        found = read_object(file["tree/Block"].array(raw_bytes(), library="np")[0].tobytes(), BLOCK, O2_CLASSES)
    assert found.plain_members() | {"payload": found.numbers("payload").tolist()} == block | {
        "payload": [5, 2**32 - 1, 0]
    }


def test_columns_and_constants_give_the_same_as_arrays(tmp_path):
    arrays = tracks([9], np.random.default_rng(2)) | {"mUserField": np.full(9, 3), "mPID.mID": np.full(9, 2)}
    others = arrays | {"mP": np.asfortranarray(arrays["mP"]), "mUserField": 3, "mPID.mID": 2}
    first, second = (
        write(tmp_path / name, [{"Track": Vectors(TRACK, [9], values, O2_CLASSES)}])
        for name, values in {"arrays": arrays, "others": others}.items()
    )

    assert stored_bytes(first) == stored_bytes(second)


def test_merging_keeps_every_entry_of_every_class(tmp_path):
    rng, block = np.random.default_rng(3), {"nDict": 0, "nData": 2, "nLiterals": 0, "nStored": 2, "payload": [1, 2]}

    def part(name, counts):
        own = {key: value for key, value in entries(counts, rng).items() if isinstance(value, Vectors)}
        return write(tmp_path / name, [own | {"Block.": Objects(BLOCK, [block] * len(counts), O2_CLASSES)}])

    parts = [part("a", [3, 0]), part("empty", []), part("b", [100_000, 1, 50_000])]
    merge_trees(FORMAT, parts, tmp_path / "merged", VERSION_ONLY)

    assert stored_bytes(tmp_path / "merged") == stored_bytes(*parts)
    with root_directory(tmp_path / "merged") as merged, root_directory(parts[0]) as first:
        assert merged["tree"].typenames() == first["tree"].typenames()
        assert merged.file.streamers.keys() == first.file.streamers.keys()
        assert list(map(len, merged["tree/Index"].array(library="np"))) == [3, 0, 100_000, 1, 50_000]
        assert merged["tree"]["Track"].member("fMaximum") == 100_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Vectors("int", [3], np.arange(2)), "2 values for 3 rows"),
        (Vectors("int", [1, 1], np.arange(3)), "3 values for 2 rows"),
        (Vectors("int", [2**28], np.broadcast_to(0, 2**28)), "ROOT allows an object 1 GiB"),
        (Vectors("Point", [2], {"mX": np.zeros(2), "mY": np.zeros(1)}, SHAPES), "Item.mY has 1 values for 2 rows"),
        (Vectors("Point", [2], {"mX": np.zeros((2, 2)), "mY": 0}, SHAPES), "Item.mX has 2 values in a row"),
        (Objects("Shape", [shape(4) | {"mSize": 5}], SHAPES), "mData has 4 values, but mSize is 5"),
    ],
)
def test_what_a_class_cannot_hold_is_refused(tmp_path, value, cause):
    with pytest.raises(UserError, match=cause):
        write(tmp_path / "file.root", [{"Item": value}])


def test_checksums_are_those_of_root():
    layouts = (*O2_CLASSES, *ROOT_CLASSES, vector_of("int"))
    expected = {"TTree": 0x7264E07F, TRACK: 0x30A6AA6D, BLOCK: 0xA41723CF, "o2::ctf::Metadata": 0xA9CB6206}
    expected |= {"vector<int>": 0x983B88}

    assert {name: checksum_of(named(name, layouts), layouts) for name in expected} == expected
