"""No clusters hang or crash the tracker, or give it numbers that are none."""

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured
from tpc_samples import tpc_sample
from tpc_tracking import bits, rows_of, track, with_clusters

from o2flow.compute.slices import TooDenseError
from o2flow.errors import FormatError
from o2flow.tpc.clusters import CLUSTER, TIME_BITS, ClustersByRow, NativeClusters
from o2flow.tpc.codec.conditions import MAX_TIME_BIN
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR, STEPS_PER_UNIT
from o2flow.tpc.tracking.correction import MAX_SHIFT, CorrectionMap
from o2flow.track.field import Field


@pytest.fixture(params=[-5, 0], ids=["field", "no field"])
def sample(request):
    return tpc_sample(bz=request.param)


def checked(backend, sample):
    tracks = track(backend, sample)
    assert np.isfinite(structured_to_unstructured(np.asarray(tracks.table), float)).all()
    assert (tracks.clusters >= 0).all()
    np.testing.assert_array_equal(tracks.rows, rows_of(sample.clusters)[tracks.clusters])
    return tracks


def alike(count, pad=30, time=200):
    clusters = np.zeros(count, CLUSTER)
    clusters["padPacked"], clusters["timeFlagsPacked"] = pad * STEPS_PER_UNIT, time * STEPS_PER_UNIT
    clusters["sigmaPadPacked"], clusters["sigmaTimePacked"], clusters["qMax"], clusters["qTot"] = 20, 24, 40, 160
    return clusters


def with_more(sample, rows, clusters):
    return with_clusters(
        sample, np.append(rows_of(sample.clusters), rows), np.append(sample.clusters.clusters, clusters)
    )


def long_tracks(tracks):
    return np.count_nonzero(tracks.table["clusters"] >= 70)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_next_to_nothing_gives_empty_tables(backend, sample, count):
    tracks = checked(backend, with_clusters(sample, np.arange(count), alike(count)))
    assert bits(tracks) == (b"", b"", b"")


def test_noise_alone_gives_next_to_no_tracks(backend, sample):
    """It is as dense as all clusters of Pb-Pb at 50 kHz."""
    rng, count = np.random.default_rng(1), 130_000
    noise = alike(count, rng.uniform(0, 65, count), rng.uniform(0, 20, count))
    assert len(checked(backend, with_clusters(sample, rng.integers(ROWS, size=count), noise)).table) < 20


def test_a_hot_pad_costs_no_track(backend, sample):
    hot = alike(14_000, time=np.arange(14_000) / 2)
    tracks = checked(backend, with_more(sample, np.full(len(hot), 10), hot))
    assert long_tracks(tracks) == pytest.approx(long_tracks(track(backend, sample)), abs=1)


def test_a_hot_pad_in_every_row_of_a_sector_leaves_the_other_sectors_alone(backend, sample):
    row, time = np.divmod(np.arange(ROWS_PER_SECTOR * 300), 300)
    hot, plain = checked(backend, with_more(sample, row, alike(len(row), time=2 * time))), track(backend, sample)
    elsewhere = [np.count_nonzero(each.rows >= ROWS_PER_SECTOR) for each in (hot, plain)]
    assert elsewhere[0] == pytest.approx(elsewhere[1], rel=0.01)


@pytest.mark.parametrize("copies", [2, 7])
def test_copies_of_every_cluster_hide_no_particle(backend, sample, copies):
    repeated = with_clusters(
        sample, *(np.repeat(each, copies) for each in (rows_of(sample.clusters), sample.clusters.clusters))
    )
    assert long_tracks(checked(backend, repeated)) > 0.9 * long_tracks(track(backend, sample))


@pytest.mark.timeout(30)
@pytest.mark.parametrize(("rows", "each"), [(1, 100_000), (ROWS_PER_SECTOR, 1000)])
def test_a_heap_of_identical_clusters_is_tracked_or_refused(backend, sample, rows, each):
    heap = with_clusters(sample, np.arange(rows).repeat(each), alike(rows * each))
    try:
        assert len(checked(backend, heap).table) <= each
    except TooDenseError as error:
        assert "sector 0, row" in str(error)


@pytest.mark.parametrize("name", CLUSTER.names)
def test_wild_values_in_some_clusters_leave_the_tracks(backend, sample, name):
    rng, clusters = np.random.default_rng(2), sample.clusters.clusters.copy()
    most, spoilt = np.iinfo(CLUSTER[name]).max, rng.random(len(clusters)) < 0.03
    clusters[name][spoilt] = rng.integers(-most // 2, most * 3 // 2, spoilt.sum()).clip(0, most)
    tracks = checked(backend, with_clusters(sample, rows_of(sample.clusters), clusters))
    assert long_tracks(tracks) == pytest.approx(long_tracks(track(backend, sample)), rel=0.05)


@pytest.mark.parametrize("byte", [0, 255])
def test_tracks_of_the_least_or_largest_charges_widths_and_flags_are_found(backend, sample, byte):
    clusters = sample.clusters.clusters.copy()
    for name in "qMax", "qTot", "sigmaPadPacked", "sigmaTimePacked":
        clusters[name] = np.iinfo(CLUSTER[name]).max * bool(byte)
    clusters["timeFlagsPacked"] = clusters["timeFlagsPacked"] % 2**TIME_BITS | byte << TIME_BITS
    tracks = checked(backend, with_clusters(sample, rows_of(sample.clusters), clusters))
    assert long_tracks(tracks) > 0.7 * long_tracks(track(backend, sample))


def test_random_bytes_give_no_track(backend, sample):
    rng = np.random.default_rng(3)
    clusters = np.frombuffer(rng.bytes(50_000 * CLUSTER.itemsize), CLUSTER)
    assert len(checked(backend, with_clusters(sample, rng.integers(ROWS, size=len(clusters)), clusters)).table) == 0


def test_the_last_time_bins_are_tracked_like_the_first(backend, sample):
    clusters, later = sample.clusters.clusters.copy(), MAX_TIME_BIN - 1023
    clusters["timeFlagsPacked"] += later * STEPS_PER_UNIT
    late, early = checked(backend, with_clusters(sample, rows_of(sample.clusters), clusters)), track(backend, sample)

    np.testing.assert_array_equal(late.clusters, early.clusters)
    np.testing.assert_allclose(late.table["time0"] - later, early.table["time0"], atol=0.1)
    one, other = late.table["inner"], early.table["inner"]
    assert (np.abs(one["tgl"] - other["tgl"]) < np.sqrt(other["cov"][:, 9]) / 2).all()


@pytest.mark.parametrize("bz", [1e-19, 0.011, 5, -50])
def test_a_wrong_field_does_no_harm(backend, sample, bz):
    assert len(checked(backend, sample._replace(field=Field.uniform(bz))).table) < 10 * len(
        track(backend, sample).table
    )


def test_a_wild_map_does_no_harm(backend, sample):
    shifts = np.random.default_rng(4).uniform(-MAX_SHIFT, MAX_SHIFT, (3, 36, ROWS_PER_SECTOR, 2, 2))
    assert long_tracks(checked(backend, sample._replace(correction=CorrectionMap.from_arrays(*shifts)))) == 0


def test_clusters_out_of_order_and_wrong_counts_are_refused(backend, sample):
    native = NativeClusters(sample.clusters.message.copy())
    native.clusters["timeFlagsPacked"][native.counts[: ROWS_PER_SECTOR + 2].sum()] = 2**TIME_BITS - 1
    with pytest.raises(FormatError, match="sector 1, row 2 are not in order"):
        track(backend, sample._replace(clusters=native))
    with pytest.raises(FormatError, match="counts add up"):
        track(backend, sample._replace(clusters=ClustersByRow(native.counts, native.clusters[:-1], native.conditions)))


def test_a_row_with_more_clusters_than_an_address_holds_is_refused(backend, sample):
    counts = np.zeros(ROWS, np.uint32)
    counts[ROWS_PER_SECTOR + 5] = 2**19 + 1
    with pytest.raises(TooDenseError, match="sector 1, row 5 has 524,289 clusters"):
        track(backend, sample._replace(clusters=ClustersByRow(counts, alike(2**19 + 1), sample.clusters.conditions)))
