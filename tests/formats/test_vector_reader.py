import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import FormatError
from o2flow.io.root.branches import Content
from o2flow.io.root.cursor import block_bytes
from o2flow.io.root.layouts import layout, member_types, vector_of
from o2flow.io.root.pieces import raw_piece
from o2flow.io.root.reading import root_directory
from o2flow.io.root.streaming import Stream, object_bytes
from o2flow.io.root.vector_reader import VectorReader, unsplit_columns
from o2flow.io.root.writer import Objects, RootWriter, Vectors

LAYOUTS = (
    layout("Track", 3, "BASE Point; State out; unsigned short flags"),
    layout("State", 2, "BASE Point; float cov[3]; char charge"),
    layout("Point", 0, "double x", 0xABCDEF),
)


def track(number):
    return {"x": number / 2, "out": {"x": -number, "cov": [number, 1, 2], "charge": -1}, "flags": 65535 - number}


def by_member(tracks):
    (stream := Stream(LAYOUTS)).vector("Track", tracks)
    return b"".join(piece.to_bytes() for piece in stream.pieces())


def by_object(tracks):
    return block_bytes(9, len(tracks).to_bytes(4), *(object_bytes("Track", each, LAYOUTS) for each in tracks))


@pytest.mark.parametrize("streamed", [by_member, by_object])
@settings(max_examples=15)
@given(numbers=st.lists(st.integers(0, 65535), min_size=1, max_size=9))
def test_an_unsplit_vector_gives_the_columns_of_a_split_one(streamed, numbers):
    columns = unsplit_columns(streamed(list(map(track, numbers))), "Track", LAYOUTS)

    assert list(columns) == list(member_types("Track", LAYOUTS))
    assert {path: column.tolist() for path, column in columns.items()} == {
        "x": [number / 2 for number in numbers],
        "out.x": [-number for number in numbers],
        "out.cov": [[number, 1, 2] for number in numbers],
        "out.charge": [-1] * len(numbers),
        "flags": [65535 - number for number in numbers],
    }
    assert unsplit_columns(streamed([]), "Track", LAYOUTS) is None


@pytest.mark.parametrize("streamed", [by_member, by_object])
def test_every_changed_byte_changes_a_value_or_is_refused(streamed):
    sound = streamed([track(1), track(2)])
    expected = unsplit_columns(sound, "Track", LAYOUTS)
    for place in set(range(len(sound))) - {4, 5}:  # there ROOT has its own version
        spoilt = bytearray(sound)
        spoilt[place] ^= 1
        try:
            found = unsplit_columns(spoilt, "Track", LAYOUTS)
        except FormatError:
            continue
        assert sum(not np.array_equal(found[path], expected[path]) for path in expected) == 1, place


@pytest.mark.parametrize("is_split", [True, False])
def test_a_branch_is_read_entry_by_entry_with_the_members_that_it_has(tmp_path, is_split):
    members = {"x": np.arange(3), "out.x": 0, "out.cov": np.arange(9).reshape(3, 3), "out.charge": 0, "flags": 0}
    entries = [{"This": [track(number) | {"x": number} for number in numbers]} for numbers in ([0, 1], [], [2])]
    with RootWriter(tmp_path / "file.root", None) as writer:
        writer.extend("tree", {"Tracks": Vectors("Track", [2, 0, 1], members, LAYOUTS) if is_split else Whole(entries)})

    with root_directory(tmp_path / "file.root") as file:
        reader = VectorReader(file["tree"], "Tracks", {"x": "f8", "out.cov": ("f4", 3), "time": "f4"}, ["time"])
        assert [reader.member(entry, "x").tolist() for entry in (2, 1, 0)] == [[2], [], [0, 1]]
        assert {path: column.shape for path, column in reader.read(0).items()} == {"x": (2,), "out.cov": (2, 3)}
        for types, cause in ({"x": "f4"}, "holds"), ({"time": "f4"}, r"no (branch 'Tracks\.|member )time"):
            with pytest.raises(FormatError, match=cause):
                VectorReader(file["tree"], "Tracks", types).read(0)


class Whole(Objects):
    """An unsplit vector, which no output of o2flow has."""

    def __init__(self, entries):
        super().__init__("vector<Track>", entries, (vector_of("Track"), *LAYOUTS), is_split=False)

    def branches(self, name, separator):
        (branch,) = super().branches(name, separator)
        streamed = [by_member(entry["This"]) for entry in self.entries]
        branch.content = lambda _: Content(list(map(raw_piece, streamed)), np.array(list(map(len, streamed))))
        return [branch]
