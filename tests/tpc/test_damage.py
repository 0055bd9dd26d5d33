from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import decoder_like_o2, rough_input

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.compressed import FLAT_HEADER, CompressedClusters, flat_layout
from o2flow.tpc.codec.header import ARRAYS
from o2flow.tpc.codec.modes import Modes

GOOD = rough_input(1, tracks=20)
PLACES = flat_layout(GOOD.header)[0]


class BackendWithoutLaunches(CpuBackend):
    def _load(self, folder, library):
        def forbid(signature):
            return lambda *_: pytest.fail(f"{signature.name} has run on damaged input")

        # The decoder copies its tables with the general kernels.
        return forbid if folder == "tpc" else super()._load(folder, library)


def head_of(message):
    return message[:232].view(FLAT_HEADER)


def refusal(message):
    with pytest.raises(UserError) as error:
        decoder_like_o2(BackendWithoutLaunches()).decode(CompressedClusters(message))
    return str(error.value)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("nTracks", 21, "nAttachedClustersReduced is"),
        ("nTracks", 2**32 - 1, "nAttachedClustersReduced is"),
        ("nAttachedClustersReduced", 0, "nAttachedClustersReduced is 0"),
        ("nUnattachedClusters", 1, "nSliceRowClusters adds up to"),
        ("nUnattachedClusters", 10**6, "the offset of qTotU points outside"),
        ("nUnattachedClusters", 2**32 - 1, "the limit for a timeframe is 250,000,000"),
        ("nSliceRows", 5473, "nSliceRows is 5473"),
        ("nSliceRows", 100, "nSliceRowClusters adds up to"),
        ("solenoidBz", np.nan, "solenoidBz is nan"),
        ("solenoidBz", -np.inf, "solenoidBz is -inf"),
        ("solenoidBz", 5000, "solenoidBz is 5000"),
        ("solenoidBz", 1e-36, "solenoidBz is 1e-36"),
        ("maxTimeBin", -1, "maxTimeBin is -1"),
        ("maxTimeBin", 2**18, "maxTimeBin is 262144"),
        ("offsets", 0, "the offset of qTotA points outside"),
        ("offsets", 2**64 - 1, "the offset of qTotA points outside"),
        ("totalDataSize", len(GOOD.message) - 1, "the offset of nTrackClusters points outside"),
        ("totalDataSize", len(GOOD.message) + 1, "it is cut short"),
        ("pointer", 1, "the pointer at byte 224"),
    ],
)
def test_a_bad_header_is_refused_ahead_of_every_kernel(field, value, message):
    damaged = GOOD.message.copy()
    head_of(damaged)[field] = value
    assert message in refusal(damaged)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("sliceA", 36, "sliceA[3] is 36, and must be below 36"),
        ("rowA", 152, "rowA[3] is 152"),
        ("nTrackClusters", 0, "nTrackClusters[3] is 0"),
        ("nTrackClusters", 65535, "nTrackClusters adds up to"),
        ("nSliceRowClusters", 2**32 - 1, "nSliceRowClusters adds up to"),
    ],
)
def test_a_bad_array_is_refused_ahead_of_every_kernel(name, value, message):
    damaged = CompressedClusters(GOOD.message.copy())
    damaged.arrays[name][3] = value
    assert message in refusal(damaged.message)


@pytest.mark.parametrize(("name", "limit"), [("sliceLegDiffA", 72), ("rowDiffA", 152)])
@pytest.mark.parametrize("modes", [Modes.ALL, Modes.TRACK_MODEL])
def test_the_kernels_survive_bad_residuals_until_those_are_refused(backend, name, limit, modes):
    damaged, decoder = rough_input(1, 200, modes), decoder_like_o2(backend)
    damaged.arrays[name][3], damaged.arrays[name][4::2] = limit, 255
    with pytest.raises(UserError, match=rf"{name}\[3\] is {limit}, and must be below {limit}"):
        decoder.decode(damaged)
    assert (
        first_difference({"next": decoder.decode(GOOD)[0], "alone": decoder_like_o2(backend).decode(GOOD)[0]}) is None
    )


def test_row_counts_cannot_hide_in_an_overflow():
    damaged = CompressedClusters(GOOD.message.copy())
    damaged.arrays["nSliceRowClusters"][:2] += np.uint32(2**31)
    assert "nSliceRowClusters adds up to" in refusal(damaged.message)


@given(st.integers(0, len(GOOD.message) - 1) | st.integers(0, 240))
def test_a_cut_message_is_refused(length):
    assert "it is cut short" in refusal(GOOD.message[:length])


def byte_of(name):
    return st.integers(PLACES[name].start, PLACES[name].stop - 1)


@settings(max_examples=400)
@given(
    st.dictionaries(
        st.integers(0, 231) | st.sampled_from(list(ARRAYS)).flatmap(byte_of), st.integers(0, 255), max_size=4
    )
)
def test_changed_bytes_are_refused_or_decoded(backend, changes):
    message = GOOD.message.copy()
    message[list(changes)] = list(changes.values())
    with suppress(UserError):
        compressed = CompressedClusters(message)
        native, report = decoder_like_o2(backend).decode(compressed)
        assert native.counts.sum() == len(native.clusters) == compressed.header.clusters - report.dropped
        assert 0 <= report.dropped <= compressed.header.attached - compressed.header.tracks


def test_arrays_may_lie_anywhere_in_the_message(decode):
    moved = np.concatenate([GOOD.message[:232], [0xAB] * 3, GOOD.message[232:], [0xCD] * 9]).astype(np.uint8)
    head_of(moved)["offsets"] += 3
    head_of(moved)["totalDataSize"] += 3
    assert first_difference({"moved": decode(CompressedClusters(moved)), "aligned": decode(GOOD)}) is None


def test_the_offsets_of_empty_arrays_mean_nothing(decode):
    good = rough_input(1, tracks=0)
    wild = good.message.copy()
    head_of(wild)["offsets"][0, :14] = 2**64 - 1
    assert first_difference({"wild": decode(CompressedClusters(wild)), "tame": decode(good)}) is None
