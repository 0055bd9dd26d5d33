import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import NOMINAL, by_row, compressed_of, decoder_like_o2, rough_input, sort_key

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuBackend
from o2flow.compute.host_memory import HostBuffer, mapped_bytes
from o2flow.errors import UserError
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.conditions import Conditions


def positions(native):
    return {row: [(cluster[0], cluster[1]) for cluster in clusters] for row, clusters in by_row(native).items()}


@pytest.mark.parametrize(
    ("modes", "bz", "max_time_bin", "dropped", "digest"),
    [
        (7, -5.00668, 14257, 27394, "01fd630f7582bcaa"),
        (5, 5.00668, 57025, 46623, "e266a78bf5a00dcc"),
        (7, 2.0, 0, 22633, "77c378fe361377c5"),
        (6, 0.0, 14257, 3317, "b1b353ea4120624a"),
    ],
)
def test_rough_input_gives_o2s_bytes(backend, modes, bz, max_time_bin, dropped, digest):
    """The digests are those of the output of O2's CPU decoder of October 2024."""
    native, report = decoder_like_o2(backend).decode(rough_input(1, 2000, modes, Conditions(bz, max_time_bin)))
    assert hashlib.sha256(native.message).hexdigest()[:16] == digest
    assert report.dropped == dropped


@pytest.mark.parametrize(("block_size", "team_size"), [(64, 64), (128, 256), (256, 1024)])
@pytest.mark.parametrize("bz", [-5.00668, 0, 1e-19, 100])
def test_the_gpu_gives_the_cpus_bits(gpu, block_size, team_size, bz):
    compressed = rough_input(3, 20000, conditions=Conditions(bz, 0))
    backends = {"CPU": CpuBackend(2), "GPU": GpuBackend(gpu, block_size=block_size, team_size=team_size)}
    assert (
        first_difference({name: decoder_like_o2(one).decode(compressed)[0] for name, one in backends.items()}) is None
    )


def test_threads_do_not_change_the_result():
    compressed = rough_input(4, 5000)
    assert first_difference({n: decoder_like_o2(CpuBackend(n)).decode(compressed)[0] for n in (1, 7)}) is None


def test_differences_wrap_round_and_begin_anew_in_each_row(decode):
    arrays = {"nSliceRowClusters": [2, 0, 1], "timeDiffU": [2**24 - 1, 0xFF000003, 5], "padDiffU": [65535, 2, 7]}
    assert positions(decode(compressed_of(2, **arrays))) == {0: [(2, 1), (2**24 - 1, 65535)], 2: [(5, 7)]}
    assert positions(decode(compressed_of(0, **arrays))) == {0: [(3, 2), (2**24 - 1, 65535)], 2: [(5, 7)]}


LAST_TIME = 64 * (NOMINAL.max_time_bin + 1) - 1


@pytest.mark.parametrize(
    ("conditions", "stored", "expected"),
    [
        (NOMINAL, (LAST_TIME - 1, 66 * 64 - 1), (LAST_TIME - 1, 66 * 64 - 1)),
        (NOMINAL, (LAST_TIME + 1, 66 * 64), (LAST_TIME, 66 * 64 - 1)),
        (NOMINAL, (16232446, 53566), (LAST_TIME, 66 * 64 - 1)),
        (NOMINAL, (16232447, 53567), (0, 0)),
        (Conditions(-5, 0), (16232447, 100), (16232447, 100)),
    ],
)
def test_attached_clusters_are_clamped_to_the_detector(decode, conditions, stored, expected):
    # A second cluster in the row of the first is predicted where the first is.
    arrays = {"timeA": [10], "padA": [20], "timeResA": [stored[0] - 10], "padResA": [stored[1] - 20]}
    native = decode(compressed_of(7, conditions, nTrackClusters=[2], qPtA=[127], **arrays))
    assert positions(native) == {0: sorted([(10, 20), expected])}


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    counts=st.lists(st.sampled_from([0, 1, 2, 3, 50, 257, 1000, 9000]), min_size=1, max_size=3),
    times=st.sampled_from([1, 3, 300, 2**24]),
    others=st.sampled_from([1, 2, 256]),
    outlier=st.booleans(),
)
def test_rows_are_sorted_however_crowded_their_times(decode, seed, counts, times, others, outlier):
    rng, total = np.random.default_rng(seed), sum(counts)
    names = ("padDiffU", "sigmaTimeU", "sigmaPadU", "qMaxU", "qTotU", "flagsU")
    time, (*columns, flags) = rng.integers(0, times, total), rng.integers(0, others, (6, total))
    time[: int(outlier)] = 2**24 - 1
    arrays = dict(zip(names, (*columns, flags), strict=True))
    native = decode(compressed_of(0, nSliceRowClusters=counts, timeDiffU=time, **arrays))

    rows = np.split(np.column_stack([time + (flags << 24), *columns]), np.cumsum(counts)[:-1])
    expected = {row: sorted(map(tuple, table.tolist()), key=sort_key) for row, table in enumerate(rows) if len(table)}
    assert by_row(native) == expected


@pytest.mark.parametrize(("count", "crowd"), [(5_000, 300), (150_000, 1_900), (150_000, 2_100)])
def test_a_long_row_is_sorted_around_a_crowd(decode, count, crowd):
    rng = np.random.default_rng(count)
    times, pads = rng.integers(0, 2**24, count), rng.integers(0, 2**16, count)
    # It straddles the end of the first 2,048 clusters, which the kernel ranks as one piece.
    times[:crowd] = np.sort(times[crowd:])[2048 - crowd // 2] + rng.integers(0, 50, crowd)
    native = decode(compressed_of(0, nSliceRowClusters=[count], timeDiffU=times, padDiffU=pads))
    assert positions(native) == {0: sorted(zip(times.tolist(), pads.tolist(), strict=True))}


def test_one_row_may_hold_every_cluster(decode):
    pads = np.random.default_rng(1).integers(0, 2**16, 600_000)
    native = decode(compressed_of(0, nSliceRowClusters=[0, len(pads)], padDiffU=pads))
    assert native.counts[1] == len(pads)
    np.testing.assert_array_equal(native.clusters["padPacked"], np.sort(pads))


def test_a_header_of_zeros_is_an_empty_timeframe(decode):
    native = decode(CompressedClusters(np.zeros(232, np.uint8)))
    assert (len(native.counts), native.counts.sum(), len(native.clusters)) == (36 * 152, 0, 0)


def test_a_steady_run_reuses_its_memory_and_keeps_no_state(backend):
    decoder, room, small, large = decoder_like_o2(backend), HostBuffer(), rough_input(5, 100), rough_input(6, 3000)
    first = decoder.decode(small)[0].message.tobytes()
    mapped = mapped_bytes(len(large.message))
    mapped[:] = large.message
    results = [decoder.decode(compressed, room.take)[0].message.tobytes() for compressed in (large, large)]
    allocations = backend.pool.driver_allocations
    assert decoder.decode(CompressedClusters(mapped), room.take)[0].message.tobytes() == results[0] == results[1]
    assert decoder.decode(small, room.take)[0].message.tobytes() == first
    assert backend.pool.driver_allocations == allocations


def test_configured_conditions_stand_in_for_those_not_recorded(backend, decode):
    configured = decoder_like_o2(backend, NOMINAL).decode(rough_input(8, conditions=Conditions()))[0]
    assert configured.conditions == NOMINAL
    assert first_difference({"configured": configured, "recorded": decode(rough_input(8))}) is None


@pytest.mark.parametrize(
    ("recorded", "configured", "message"),
    [
        (Conditions(max_time_bin=5), Conditions(), "does not record its solenoidBz.*GPU_global.solenoidBzNominalGPU"),
        (Conditions(bz=5), Conditions(), "does not record its maxTimeBin.*GPU_global.setMaxTimeBin"),
        (NOMINAL, Conditions(bz=5), "has solenoidBz -5.00668, but .* is 5"),
        (NOMINAL, Conditions(max_time_bin=0), "has maxTimeBin 14257, but .* is 0"),
    ],
)
def test_tracks_need_conditions_that_are_known_and_agreed(recorded, configured, message):
    decoder = decoder_like_o2(CpuBackend(), configured)
    with pytest.raises(UserError, match=message):
        decoder.decode(rough_input(9, conditions=recorded))
    assert len(decoder.decode(rough_input(9, tracks=0, conditions=recorded))[0].clusters) > 0
