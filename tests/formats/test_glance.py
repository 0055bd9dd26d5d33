"""The quick look into a ROOT file agrees with uproot, and damage only ever gives an error."""

import io
from contextlib import suppress

import numpy as np
import pytest
import uproot
from ctf_inputs import timeframe
from hypothesis import given
from hypothesis import strategies as st

from o2flow.ctf.file_writer import write_ctf
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.root.glance import Glance


@pytest.fixture(scope="module")
def ctf(tmp_path_factory):
    write_ctf(path := tmp_path_factory.mktemp("glance") / "ctf.root", [timeframe(number) for number in (3, 4)])
    return path.read_bytes()


def test_a_ctf_gives_its_trees_and_its_header(ctf):
    file = Glance(io.BytesIO(ctf))
    tree = file.content("ctf")

    assert sorted(file.trees) == ["ctf", "o2flow_checksums"]
    assert [file.numbers(tree, name) for name in ("run", "tfCounter", "detectors.v")] == [[550_000] * 2, [3, 4], [3, 3]]


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1)])
def test_each_compression_and_several_baskets_are_read(tmp_path, compression):
    values = np.repeat(np.array([7, 2**32 - 1], np.uint32), 500)
    with uproot.recreate(tmp_path / "file.root", compression=compression) as file:
        file["note"] = "old"
        file["note"] = "new " * 500
        tree = file.mktree("tree", {"other": "f8", "run": "u4"})
        for part in np.split(values, 2):
            tree.extend({"other": part.astype("f8"), "run": part})

    file = Glance(io.BytesIO((tmp_path / "file.root").read_bytes()))

    assert file.content("note").endswith(b"new " * 500)
    assert file.numbers(file.content("tree"), "run") == values.tolist()


@given(st.lists(st.tuples(st.integers(0, 300) | st.integers(-20_000, -1), st.integers(1, 255)), min_size=1, max_size=4))
def test_damage_gives_an_error_or_as_many_numbers_as_ever(ctf, changes):
    damaged = bytearray(ctf)
    for place, bits in changes:
        damaged[place] ^= bits

    with suppress(UserError):
        with reading("it"):
            file = Glance(io.BytesIO(damaged))
            runs = file.numbers(file.content("ctf"), "run")
        assert len(runs) == 2
