"""The reader of CTFs and conditions, against uproot and on spoilt files."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from o2flow.ctf.branch_entries import BranchEntries
from o2flow.errors import FormatError, UserError
from o2flow.io.access import reading
from o2flow.io.root.layouts import plain_name, stored_layouts
from o2flow.io.root.reading import open_stored
from o2flow.io.root.stored_streamers import layouts_in
from o2flow.io.root.stored_tree import StoredTree

FOLDER = Path(__file__).parent
NAMES = ("alpide_param", "beams", "run")
UNFINISHED = (FOLDER / "unfinished_tree.root").read_bytes()


def read_unfinished(content):
    tree = StoredTree(open_stored(io.BytesIO(content)), "tree")
    lists = BranchEntries(tree.branch("list"), None)
    return np.frombuffer(*tree.branch("number").numbers()[:2]), [lists.read(entry)[10:] for entry in range(300)]


def test_baskets_that_a_killed_writer_has_left_in_the_tree_are_read():
    numbers, lists = read_unfinished(UNFINISHED)

    assert numbers.dtype == ">u4" and numbers.tolist() == list(range(300))
    assert lists == [bytes([number % 100] * (number % 7)) for number in range(300)]


@pytest.mark.parametrize(
    "path", [FOLDER / "unfinished_tree.root", *(FOLDER / f"root-6.36/{name}.root" for name in NAMES)]
)
def test_streamers_are_those_that_uproot_finds(path):
    def plain(layouts):
        return {plain_name(repr(each)) for each in layouts}

    with path.open("rb") as stream, uproot.open(path) as directory:
        assert plain(layouts_in(open_stored(stream))) == plain(stored_layouts(directory.file)) != set()


@pytest.mark.parametrize("codec", [uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1), None])
def test_every_codec_and_the_last_cycle_of_a_key_are_read(tmp_path, codec):
    values = np.arange(30_000, dtype=np.int16).reshape(-1, 3) // 100
    with uproot.recreate(tmp_path / "a.root", compression=codec) as file:
        file["text"], file["text"] = "old", "new" * 100
        file.mktree("tree", {"values": np.dtype(("i2", 3)), "lists": "var * int32"})
        for half in np.split(values, 2):
            file["tree"].extend({"values": half, "lists": [[1]] * len(half)})

    file = open_stored(io.BytesIO((tmp_path / "a.root").read_bytes()))
    tree = StoredTree(file, "tree")

    assert file.text("text") == "new" * 100 and file.text("absent") is None
    assert tree.branch("values").numbers() == (values.astype(">i2").tobytes(), ">h", 3)
    with pytest.raises(FormatError, match="branch lists holds no plain numbers"):
        tree.branch("lists").numbers()


@given(st.integers(0, len(UNFINISHED) - 1), st.binary(min_size=1, max_size=4))
def test_a_spoilt_file_gives_an_error_or_all_its_entries(place, patch):
    content = UNFINISHED[:place] + patch + UNFINISHED[place + len(patch) :]

    with suppress(UserError):
        with reading("it"):
            numbers, lists = read_unfinished(content)
        assert len(numbers) == len(lists) == 300
