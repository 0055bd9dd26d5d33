import re

import awkward
import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels, encode_labels
from o2flow.its.clustering.digits import DIGIT, Digits
from o2flow.its.files.digit_file import DigitFile, DigitWriter
from o2flow.its.records import FRAME, with_ranges
from o2flow.messages.table import Table

FIRST_CHIPS = [0, 108, 252, 432, 3120, 6480, 14712]
# Chip, row and column.
SOUND = [(3, 7, 1), (3, 0, 2), (24119, 511, 1023), (0, 0, 0), (0, 1, 0)]
RANGES = [(0, 3), (3, 0), (3, 2)]


def digits_of(pixels=SOUND, ranges=RANGES, layer_starts=None):
    frames = np.array([(7, 198 * number, *its_range) for number, its_range in enumerate(ranges)], FRAME)
    return Digits(Table.of(np.array(pixels, DIGIT)), frames, layer_starts)


def labels_for(count):
    first = np.cumsum([0, *(np.arange(count) % 3)], dtype=np.uint32)
    return ClusterLabels(first, np.arange(first[-1], dtype=np.uint64) << np.uint64(31))


def write(path, *entries):
    with DigitWriter(path) as writer:
        for digits in entries:
            writer.write(digits, labels_for(len(digits.digits)))
    return path


def assert_holds(file, entry, digits):
    read = file.read(entry)
    assert (read.digits.tobytes(), read.frames.tolist()) == (digits.digits.tobytes(), digits.frames.tolist())
    np.testing.assert_equal(read.layer_starts, digits.layer_starts)
    np.testing.assert_equal(vars(file.read_labels(entry)), vars(labels_for(len(digits.digits))))


@settings(max_examples=15)
@given(st.lists(st.sets(st.tuples(st.integers(0, 24119), st.integers(0, 1023), st.integers(0, 511))), max_size=4))
def test_what_is_written_is_read(tmp_path_factory, frames):
    pixels = np.array([(chip, row, column) for frame in frames for chip, column, row in sorted(frame)], DIGIT)
    digits = Digits(Table.of(pixels), with_ranges(np.zeros(len(frames), FRAME), np.array([*map(len, frames)], int)))

    with DigitFile(write(tmp_path_factory.mktemp("digits") / "itsdigits.root", digits_of(), digits)) as file:
        assert len(file) == 2
        assert_holds(file, 1, digits)


def test_staggered_layers_have_branches_of_their_own(tmp_path):
    pixels = [(chip + step, 1, 2) for chip in FIRST_CHIPS for step in (5, 0)]
    digits = digits_of(pixels, [(first, 1) for first in range(14)], np.arange(0, 15, 2, dtype=np.int32))

    with DigitFile(write(tmp_path / "itsdigits.root", digits)) as file, uproot.open(file.path) as stored:
        assert stored["o2sim"]["ITSDigit_6.mChipIndex"].array().tolist() == [[14717, 14712]]
        assert stored["o2sim"]["ITSDigitROF_6.mROFEntry.mFirstEntry"].array().tolist() == [[0, 1]]
        assert_holds(file, 0, digits)


def test_digits_may_lie_in_no_frame(tmp_path):
    digits = digits_of(ranges=[(1, 1), (-9, 0), (4, 1)])

    with DigitFile(write(tmp_path / "itsdigits.root", digits)) as file:
        assert_holds(file, 0, digits)


@pytest.mark.parametrize(
    ("digits", "cause"),
    [
        (digits_of([*SOUND[:4], (24120, 0, 0)]), "digit 4 of ITSDigit has chip 24120, but the chips are 0 to 24119"),
        (digits_of([*SOUND[:4], (0, 512, 0)]), "digit 4 of ITSDigit has row 512"),
        (digits_of([*SOUND[:4], (0, 0, 1024)]), "digit 4 of ITSDigit has column 1024"),
        (digits_of([*SOUND[:4], SOUND[3]]), r"digit 4 of ITSDigit \(chip 0, column 0, row 0\) comes twice .* frame 2"),
        (digits_of([SOUND[1], SOUND[0], *SOUND[2:]]), "digit 1 of .* too late in frame 0"),
        (digits_of(ranges=[(0, 5)]), "digit 3 of .* too late in frame 0"),
        (digits_of(ranges=[(0, 3), (2, 2)]), "frame 1 of ITSDigitROF claims 2 digits from number 2 on"),
        (digits_of(ranges=[(3, 3)]), "frame 0 of .* the digits at 5"),
        (digits_of(ranges=[(3, -1)]), "frame 0 of ITSDigitROF claims -1"),
        (digits_of(ranges=[(-1, 2)]), "frame 0 of .* from number -1"),
        (digits_of(ranges=[(2**31 - 1, 2**31 - 1)]), "frame 0 of ITSDigitROF claims"),
    ],
)
def test_damage_is_named_with_file_and_entry(tmp_path, digits, cause):
    with DigitFile(write(tmp_path / "itsdigits.root", digits_of(), digits)) as file:
        file.read(0)
        with pytest.raises(UserError, match=f"cannot read entry 1 of {re.escape(str(file.path))}: {cause}"):
            file.read(1)


def write_foreign(path, labels):
    """Without a format version. The ten parts of O2's labels are plain branches, under their full names."""
    digits = digits_of()
    leaves = {
        f"ITSDigit.{name}": digits.digits[field]
        for field, name in zip(DIGIT.names, ("mChipIndex", "mRow", "mCol"), strict=True)
    }
    leaves |= {
        "ITSDigitROF.mBCData.orbit": digits.frames["orbit"],
        "ITSDigitROF.mBCData.bc": digits.frames["bc"].astype("u2"),
        "ITSDigitROF.mROFEntry.mFirstEntry": digits.frames["first"],
        "ITSDigitROF.mROFEntry.mEntries": digits.frames["count"],
    }
    if labels:
        flat = np.frombuffer(encode_labels(labels)[40:], "u1")
        for number, part in enumerate(np.split(flat, len(flat) // 10 * np.arange(1, 10)), 1):
            leaves[f"ITSDigitMCTruth/part{number}"] = np.append(np.uint8(1), part)
        leaves["ITSDigitMCTruth"] = flat[:0]
    branches = {name: awkward.unflatten(leaf.copy(), [len(leaf)]) for name, leaf in leaves.items()}
    with uproot.recreate(path) as file:
        file.mktree("o2sim", {name: branch.type.content for name, branch in branches.items()}).extend(branches)
    return DigitFile(path)


def test_labels_are_joined_from_ten_parts(tmp_path):
    with write_foreign(tmp_path / "itsdigits.root", labels_for(5)) as file:
        assert_holds(file, 0, digits_of())


@pytest.mark.parametrize(
    ("labels", "cause"), [(None, "no MC labels"), (labels_for(4), "5 digits, but MC labels for 4")]
)
def test_labels_must_fit_the_digits(tmp_path, labels, cause):
    with write_foreign(tmp_path / "itsdigits.root", labels) as file, pytest.raises(UserError, match=cause):
        assert file.has_labels == bool(labels)
        file.read_labels(0)
