"""Directories of trees whose records are streamed only once."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.io.root.flat_trees import Filled, FlatColumn, FlatTree
from o2flow.io.root.reading import check_seal
from o2flow.io.root.writer import RootWriter

INT, FLOAT = np.dtype(">i4"), np.dtype(">f4")
TREE = FlatTree(
    "table",
    [
        FlatColumn("same", FLOAT, constant=np.array(-999, FLOAT).tobytes()),
        FlatColumn("list_size", INT),
        FlatColumn("list", FLOAT, is_list=True),
        FlatColumn("pair", INT, (2,)),
        FlatColumn("zero", np.dtype("u1"), constant=b"\0"),
    ],
)


def columns_of(rows):
    sizes = np.random.default_rng(rows).integers(4, size=rows)
    pairs = np.arange(2 * rows).reshape(rows, 2)
    return {"list_size": sizes, "list": np.arange(sizes.sum(), dtype=np.float32), "pair": np.array_split(pairs, 2)}


@settings(max_examples=12)
@given(st.lists(st.sampled_from([0, 1, 2, 256, 257, 1025, 2**17, 2**17 + 77]) | st.integers(0, 3000), max_size=3))
def test_uproot_reads_each_directory_as_it_was_given(tmp_path_factory, sizes):
    with RootWriter(path := tmp_path_factory.mktemp("flat") / "flat.root", None) as writer:
        for number, rows in enumerate(sizes):
            writer.store_trees(f"folder{number}", [Filled(TREE, rows, columns_of(rows))])

    with uproot.open(path) as file, path.open("rb") as stream:
        assert check_seal(stream)
        assert file.keys(cycle=False, recursive=False) == [f"folder{number}" for number in range(len(sizes))]
        for number, rows in enumerate(sizes):
            tree, expected = file[f"folder{number}/table"], columns_of(rows)
            found = tree.arrays()
            np.testing.assert_array_equal(found["same"], np.full(rows, -999))
            np.testing.assert_array_equal(found["zero"], np.zeros(rows))
            np.testing.assert_array_equal(found["pair"], np.concatenate(expected["pair"]))
            np.testing.assert_array_equal(ak.num(found["list"]), expected["list_size"])
            np.testing.assert_array_equal(ak.flatten(found["list"]), expected["list"])
            assert tree["list_size"].member("fLeaves")[0].member("fMaximum") == expected["list_size"].max(initial=0)
            assert tree["same"].compressed_bytes < 1200


@pytest.mark.parametrize("name", ["list", "pair"])
def test_a_column_of_another_length_is_refused(tmp_path, name):
    with RootWriter(tmp_path / "flat.root", None) as writer:  # noqa: SIM117
        with pytest.raises(UserError, match=f"table.{name} does not have the 9 rows"):
            writer.store_trees("folder", [Filled(TREE, 9, columns_of(9) | {name: columns_of(20)[name]})])
