"""The tracks depend on the clusters and the conditions alone."""

import numpy as np
import pytest
from tpc_samples import tpc_sample
from tpc_tracking import bits, track, tracker_for

from o2flow.compute.backends import open_backend
from o2flow.compute.launches import LaunchShape
from o2flow.compute.slices import TooDenseError
from o2flow.tpc.clusters import ClustersByRow
from o2flow.tpc.tracking import time_slices
from o2flow.tpc.tracking.records import TpcTracks
from o2flow.tpc.tracking.tracker import BYTES_PER_CLUSTER

SAMPLES = {
    "distorted": {"events": 25, "current": 30_000, "tpc_distortions": 3},
    "no field": {"events": 25, "bz": 0},
}
LONG = {"events": 150, "frames": 300, "current": -30_000, "tpc_dead": ("4:63-96",)}  # 15 drift times


def on_one_thread(sample):
    return bits(track(open_backend("cpu", 1), sample))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_back_end_and_number_of_threads_gives_the_same_bits(backend, name):
    sample = tpc_sample(**SAMPLES[name])
    assert bits(track(backend, sample)) == bits(track(open_backend("cpu", 5), sample)) == on_one_thread(sample)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_cpu_build_gives_the_same_bits(builds, name):
    assert len({bits(track(build, tpc_sample(**SAMPLES[name]))) for build in builds.values()}) == 1


@pytest.mark.parametrize("shape", [LaunchShape(1, 32), LaunchShape(37, 96)])
def test_the_shape_of_the_launches_changes_no_bit(gpu, shape):
    sample, backend = tpc_sample(**SAMPLES["distorted"]), open_backend(gpu)
    with backend.launching(shape):
        assert bits(track(backend, sample)) == on_one_thread(sample)


def test_nothing_is_read_early_or_passes_to_the_next_timeframe(overlapping_backend):
    sample, other = tpc_sample(**SAMPLES["distorted"]), tpc_sample(**LONG)
    tracker = tracker_for(overlapping_backend, sample)
    first, _, again = (bits(tracker.track(each.clusters)[0]) for each in (sample, other, sample))
    assert first == again == on_one_thread(sample)


@pytest.mark.parametrize("leftover", [np.nan, -1e4])
def test_what_the_memory_held_before_changes_no_bit(monkeypatch, leftover):
    sample, backend = tpc_sample(events=3, beam_type="PbPb", frames=2, bz=-5, seed=4), open_backend("cpu", 2)
    expected, take = bits(track(backend, sample)), backend.empty

    def filled(size, dtype):
        array = take(size, dtype)
        backend.upload_into(array.view(np.float32), np.full(array.nbytes // 4, leftover, np.float32))
        return array

    monkeypatch.setattr(backend, "empty", filled)
    assert bits(track(backend, sample)) == expected


def test_clusters_and_tracks_may_stay_on_the_device(backend):
    sample = tpc_sample(**SAMPLES["distorted"])
    tracker, native = tracker_for(backend, sample), sample.clusters
    with backend.pool.level():
        resident = ClustersByRow(native.counts, backend.upload(native.clusters), native.conditions)
        with tracker.on_device(resident) as (tracks, report):
            lists = map(backend.download, (tracks.clusters, tracks.rows))
            result = bits(TpcTracks(tracks.table.moved(backend.download), *lists))
    assert result == on_one_thread(sample)
    assert report[:4] == (len(native.clusters), len(tracks.table), tracks.clusters.size, 1)


@pytest.mark.parametrize("distortions", [0, 3])
def test_cutting_in_time_gives_the_same_tracks_within_the_limit(overlapping_backend, distortions):
    sample, pool = (
        tpc_sample(**LONG, **({"tpc_distortions": distortions} if distortions else {})),
        overlapping_backend.pool,
    )
    pool.limit = BYTES_PER_CLUSTER * len(sample.clusters.clusters) * 3 // 4
    tracks, report = tracker_for(overlapping_backend, sample).track(sample.clusters)

    assert report.slices > 1
    assert pool.capacity <= pool.limit
    assert (report.clusters, report.tracks) == (len(sample.clusters.clusters), len(tracks.table))
    assert bits(tracks) == on_one_thread(sample)


def test_slices_whose_margins_are_too_narrow_notice_it(monkeypatch):
    sample, backend, verdicts = tpc_sample(**LONG), open_backend("cpu", 2), []
    agree = time_slices.agree
    monkeypatch.setattr(time_slices, "MARGINS_IN_DRIFTS", (0.1, 0.1))
    monkeypatch.setattr(time_slices, "agree", lambda *pair: verdicts.append(agree(*pair)) or verdicts[-1])
    backend.pool.limit = BYTES_PER_CLUSTER * len(sample.clusters.clusters) * 3 // 4

    assert bits(track(backend, sample)) == on_one_thread(sample)
    assert not all(verdicts)


def test_a_limit_that_no_drift_time_fits_is_refused_and_leaves_the_tracker_whole(overlapping_backend):
    sample = tpc_sample(**SAMPLES["no field"])
    tracker = tracker_for(overlapping_backend, sample)
    overlapping_backend.pool.limit = 2_100_000
    with pytest.raises(TooDenseError, match="cannot be tracked apart"):
        tracker.track(sample.clusters)
    overlapping_backend.pool.limit = None
    assert bits(tracker.track(sample.clusters)[0]) == on_one_thread(sample)
