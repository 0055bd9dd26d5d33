"""Each option of the tracking iterations and of the fit has the effect that O2 gives it."""

import functools

import numpy as np
import pytest
from its_runs import BOTH_DELTAS, ONLY_UPC, TRACKER, VERTEXER, differences, points_of, run, settings_of, simulated

from o2flow.compute.slices import TooDenseError
from o2flow.its.model import NOMINAL_BZ
from o2flow.its.records import FrameFlag, Points, with_ranges
from o2flow.its.results import shares_clusters
from o2flow.simulation.scoring import score_tracks

PP = {"events": 100, "seed": 41}


@functools.cache
def plain():
    return run(simulated(**PP), {})


def result_of(keys, **sample):
    return run(simulated(**PP | sample), {TRACKER + key: value for key, value in keys.items()})[0]


def score(result, **sample):
    return score_tracks(simulated(**PP | sample).truth, [result])


def lengths(result):
    return (result.track_clusters >= 0).sum(axis=1)


def o2_iterations(result, keys=()):
    return np.array([one.o2_iteration for one in settings_of(dict(keys)).iterations])[result.tracks["iteration"]]


def common_tracks(one, other):
    """Those with the same clusters in both."""
    rows = (np.ascontiguousarray(result.track_clusters).view("V28").ravel() for result in (one, other))
    _, in_one, in_other = np.intersect1d(*rows, return_indices=True)
    assert len(in_one) > 0.97 * len(one.tracks)
    return one.tracks[in_one], other.tracks[in_other], lengths(one)[in_one]


def shift_in_sigmas(one, other, end):
    return np.abs(one[end]["q2pt"] - other[end]["q2pt"]) / np.sqrt(one[end]["cov"][:, 14])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_particles_that_lose_a_layer_to_dead_chips_are_found(mode):
    sample = simulated(**PP, dead_chips=0.02)
    found = score_tracks(sample.truth, [run(sample, {"mode": mode})[0]])
    assert found.one_layer_lost_efficiency > 0.8
    assert found.fake_rate < 0.02


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"maxChi2ClusterAttachment": 4}, "point chi2"),
        ({"maxChi2NDF": 1.5}, "track chi2"),
        ({"minPtIterLgt[0]": 0.4}, "too soft"),
        ({"maxChi2NDF": 1.5, "maxFramesPerSlice": 7, "deltaRof": 1}, "track chi2"),
    ],
)
def test_failed_fits_are_counted_by_reason(backend, keys, reason):
    result, report = run(simulated(**PP), {TRACKER + key: value for key, value in keys.items()}, backend=backend)
    rejected, found = report.rejected_by_fit, sum(section.counts["tracks"] for section in report.iterations)
    assert max(rejected, key=rejected.get) == reason
    assert rejected[reason] > 50 + plain()[1].rejected_by_fit.get(reason, 0)
    assert f"{reason}: {rejected[reason]}" in report.lines()[-1]
    # A slice also fits, and counts, the tracks of its neighbouring frames.
    passed = found - sum(rejected.values())
    assert passed == len(result.tracks) if report.slices == 1 else len(result.tracks) < passed < 3 * len(result.tracks)


def test_systematic_errors_make_up_for_misalignment():
    errors = {f"sysErr{axis}2[{layer}]": 0.002**2 for axis in "YZ" for layer in range(7)}
    unaware, aware = (result_of(keys, misalignment=20) for keys in ({}, errors))
    ideal, found = score(plain()[0]), score(aware, misalignment=20)
    assert found.efficiency > ideal.efficiency - 0.02
    assert found.complete_efficiency > ideal.complete_efficiency - 0.02
    assert np.median(aware.tracks["chi2"]) == pytest.approx(np.median(plain()[0].tracks["chi2"]), rel=0.15)
    assert np.median(unaware.tracks["chi2"]) > 1.5 * np.median(aware.tracks["chi2"])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_delta_rof_joins_late_clusters_and_sets_the_next_frame_bit(mode):
    sample = simulated(**PP, late_clusters=0.05)
    without, result = (run(sample, {"mode": mode, TRACKER + "deltaRof": delta})[0] for delta in (0, 1))
    assert not without.tracks["next_frame"].any()
    assert score_tracks(sample.truth, [without]).two_frame_efficiency == 0
    found = score_tracks(sample.truth, [result])
    assert found.two_frame_efficiency > 0.8
    assert found.fake_rate < 0.03

    frames = np.ma.masked_array(sample.truth["cluster_rof"][result.track_clusters], result.track_clusters < 0)
    assert np.array_equal(result.tracks["frame"], frames.min(axis=1))
    assert np.array_equal(result.tracks["frame"] + result.tracks["next_frame"], frames.max(axis=1))
    assert (np.diff(result.tracks["frame"]) >= 0).all()
    assert not shares_clusters(result.track_clusters).any()


@pytest.mark.parametrize("bz", [-5, 0])
def test_cosmics_mode_finds_muons_that_miss_the_beam_line(bz):
    sample = simulated(beam_type="cosmics", events=300, frames=60, seed=42, bz=bz)
    cosmics, collisions = (run(sample, {"mode": mode})[0] for mode in ("cosmics", "async"))
    found = score_tracks(sample.truth, [cosmics])
    assert found.short_efficiency > 0.85
    assert found.fake_rate < 0.03
    assert len(cosmics.vertices) == 0
    assert len(collisions.tracks) < 0.2 * len(cosmics.tracks)


def test_cosmics_mode_refuses_collisions():
    with pytest.raises(TooDenseError, match="at most 1500 clusters per readout frame"):
        run(simulated(events=40, frames=2, seed=43), {"mode": "cosmics"})


@pytest.mark.parametrize("iteration", [0, 1, 2])
def test_the_start_layer_mask_lists_the_outermost_layers_of_one_iteration(iteration):
    result = result_of({f"startLayerMask[{iteration}]": "0x30"})
    outermost = 6 - (result.track_clusters[:, ::-1] >= 0).argmax(axis=1)
    own = o2_iterations(result) == iteration
    assert {5} <= set(outermost[own]) <= {4, 5}
    assert 6 in outermost[~own]


@pytest.mark.parametrize("iteration", [0, 1, 2])
def test_the_least_length_holds_in_one_iteration(iteration):
    before, result = plain()[0], result_of({f"minTrackLgtIter[{iteration}]": 7})
    own = o2_iterations(result) == iteration
    assert lengths(before)[o2_iterations(before) == iteration].min() < 7
    assert set(lengths(result)[own]) == {7}
    assert lengths(result)[~own].min() < 7


@pytest.mark.parametrize(("key", "value"), [("minTrackLgtIter[0]", 7), ("startLayerMask[0]", "0x40")])
def test_an_outlier_does_not_take_a_track_below_its_limits(key, value):
    sample = simulated(events=20, frames=1, seed=14)
    own = points_of(sample)
    competitors = own.points[own.points["layer"] == 6]
    competitors["z"] += 0.002
    both = Points(
        np.concatenate([own.points, competitors]),
        with_ranges(own.frames, np.array([len(own.points) + len(competitors)])),
    )

    usual, limited = (
        run(sample, {TRACKER + "nIterations": 1} | keys, both)[0] for keys in ({}, {TRACKER + key: value})
    )

    assert (usual.track_clusters[:, 6] < 0).any()
    assert set(limited.track_clusters[:, 6] >= 0) == {True}


@pytest.mark.parametrize(("iteration", "length", "bz"), [(0, 7, -5), (1, 7, 2), (2, 6, -5), (2, 5, -5), (2, 4, -5)])
def test_the_least_pt_drops_softer_tracks_of_one_iteration_and_length(iteration, length, bz):
    before = result_of({}, bz=bz)
    pt = 1 / np.abs(before.tracks["inner"]["q2pt"])
    affected = (o2_iterations(before) == iteration) & (lengths(before) == length)
    steps = np.sort(pt[affected])[affected.sum() // 2 :][:2]
    result = result_of({f"minPtIterLgt[{4 * iteration + 7 - length}]": steps.mean() * NOMINAL_BZ / abs(bz)}, bz=bz)
    assert np.array_equal(result.tracks, before.tracks[~affected | (pt > steps.mean())])


def test_delta_tan_l_scales_the_window_of_cells_and_not_of_tracklets():
    narrow, usual, wide = (
        run(simulated(**PP), {TRACKER + "deltaTanLres": factor})[1].iterations[0].counts for factor in (0.1, 1, 3)
    )
    assert narrow["tracklets"] == usual["tracklets"] == wide["tracklets"]
    assert 1.5 * narrow["cells"] < usual["cells"] <= wide["cells"]


def test_the_diamond_stands_in_for_the_vertices():
    keys = {TRACKER + "useDiamond": 1, TRACKER + "nIterations": 3, VERTEXER + "phiCut": 0}
    result, _ = run(simulated(**PP), keys)
    assert len(result.vertices) == 0
    assert score(result).efficiency > 0.95
    assert len(run(simulated(**PP), keys | {TRACKER + "useDiamond": 0})[0].tracks) == 0


def test_a_narrow_diamond_takes_only_the_collision_at_its_place():
    sample = simulated(events=10, frames=1, seed=44, beam_x=0.5, beam_y=-0.4)
    truth = sample.truth

    def events_of_tracks(position):
        keys = {f"diamondPos[{axis}]": value for axis, value in enumerate(position)}
        keys |= {"useDiamond": 1, "pvRes": 0.01, "nIterations": 1}
        clusters = run(sample, {TRACKER + key: value for key, value in keys.items()})[0].track_clusters[:, 0]
        return np.bincount(truth["particle_event"][truth["cluster_particle"][clusters]], minlength=10)

    event = np.bincount(truth["particle_event"]).argmax()
    found = events_of_tracks((0.5, -0.4, truth["event_z"][event]))
    assert found[event] > 15
    assert found[np.abs(truth["event_z"] - truth["event_z"][event]) > 1].sum() == 0
    for elsewhere in (-0.5, -0.4), (0.5, 0.4):
        assert events_of_tracks((*elsewhere, truth["event_z"][event]))[event] < 0.5 * found[event]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_only_the_upc_iteration_takes_upc_vertices(mode):
    keys = ONLY_UPC | {"mode": mode}
    result, report = run(simulated(**PP), keys)
    from_vertices = {
        one.upc for one in np.take(settings_of(keys).iterations, result.tracks["iteration"]) if one.origin == "vertices"
    }
    assert from_vertices == {True}
    assert score(result).efficiency > 0.95
    assert report.vertex_is_upc.all()
    assert np.array_equal(report.frame_flags == FrameFlag.UPC, result.vertex_frames["count"] > 0)
    longer = run(simulated(**PP), keys | {TRACKER + "minTrackLgtIter[3]": 6})[0]
    assert lengths(result)[o2_iterations(result, keys) == 3].min() == 4
    assert lengths(longer)[o2_iterations(longer, keys) == 3].mean() > 6.5


def test_the_upc_iteration_leaves_other_vertices_alone():
    result, report = run(simulated(**PP), keys := {TRACKER + "doUPCIteration": 1})
    upc_frames = np.flatnonzero(report.frame_flags & FrameFlag.UPC)
    assert np.isin(result.tracks["frame"][o2_iterations(result, keys) == 3], upc_frames).all()
    assert len(upc_frames) < 0.1 * len(report.frame_flags)


def test_cluster_sharing_admits_more_tracks_with_each_step():
    sample = simulated(events=150, frames=3, seed=45)
    counts = []
    for allowed in 0, 1, 3, 5:
        clusters = run(sample, {TRACKER + "clusterSharing": allowed})[0].track_clusters
        sharing = clusters[shares_clusters(clusters)]
        in_common = ((sharing[:, None] == sharing) & (sharing >= 0)).sum(axis=2)
        assert np.triu(in_common, 1).max(initial=0) == allowed
        counts.append(len(sharing))
    assert counts == sorted(set(counts))


def test_only_first_clusters_are_shared_if_that_is_allowed():
    sample = simulated(events=150, frames=3, seed=45)
    clusters = run(sample, {TRACKER + "allowSharingFirstCluster": 1})[0].track_clusters
    track, layer = np.nonzero((np.bincount(clusters.ravel() + 1)[clusters + 1] > 1) & (clusters >= 0))
    assert len(track) > 1
    assert np.array_equal(layer, (clusters[track] >= 0).argmax(axis=1))
    assert set(track) == set(np.flatnonzero(shares_clusters(clusters)))


def test_a_third_pass_replaces_only_the_outer_state():
    one, other, _ = common_tracks(plain()[0], result_of({"repeatRefitOut": 1}))
    assert all(np.array_equal(one[name], other[name]) for name in ("inner", "chi2"))
    assert 0 < np.median(shift_in_sigmas(one, other, "outer")) < 0.3


def test_only_shorter_tracks_are_reseeded():
    one, other, length = common_tracks(*(result_of({"reseedIfShorter": least}) for least in (5, 7)))
    reseeded = (length == 5) | (length == 6)
    assert (one[~reseeded] == other[~reseeded]).mean() > 0.99  # A track may have lost an outlier.
    assert 0 < np.median(shift_in_sigmas(one, other, "outer")[reseeded]) < 0.3


def test_the_reference_changes_a_fit_by_far_less_than_its_error():
    one, other, _ = common_tracks(plain()[0], result_of({"shiftRefToCluster": "false"}))
    shifts, is_soft = shift_in_sigmas(one, other, "outer"), np.abs(one["inner"]["q2pt"]) > 3
    # A soft track strays further from a reference that is left alone.
    assert 0 < np.median(shifts[~is_soft]) < np.median(shifts[is_soft]) < 0.3


def test_without_material_no_energy_is_lost_and_errors_are_too_small():
    result = result_of({"corrType": "none"})
    assert len(result.tracks) > 0.95 * len(plain()[0].tracks)
    table, none, _ = common_tracks(plain()[0], result)
    assert np.median(table["outer"]["q2pt"] / table["inner"]["q2pt"]) > 1.003
    assert np.median(none["outer"]["q2pt"] / none["inner"]["q2pt"]) == pytest.approx(1, abs=0.001)
    assert score(result).q2pt_pull_width > 5


@pytest.mark.parametrize("what", ["tracklets", "cells"])
class TestPerClusterLimit:
    def keys(self, what, share, report=None):
        """The limit is this share of the highest ratio."""
        highest = max(section.counts[what] for section in (report or plain()[1]).iterations)
        return {f"{TRACKER}{what}PerClusterLimit": share * highest / len(simulated(**PP).truth["cluster_layer"])}

    def test_one_that_is_kept_changes_nothing(self, what):
        assert not differences(run(simulated(**PP), self.keys(what, 1.001)), plain())

    def test_one_that_is_passed_is_fatal(self, what):
        with pytest.raises(TooDenseError, match=rf"Too many {what} per cluster \(.*\) in iteration \d"):
            run(simulated(**PP), self.keys(what, 0.999))

    @pytest.mark.parametrize("mode", [{"mode": "sync"}, {TRACKER + "fataliseUponFailure": 0}])
    def test_or_else_it_costs_the_tracks_from_that_iteration_on(self, what, mode):
        mode = mode | {TRACKER + "startLayerMask[0]": "0x20"}  # So that the first iteration is not the busiest.
        before, report = run(simulated(**PP), mode)
        busiest = np.argmax([section.counts[what] for section in report.iterations])
        result, report = run(simulated(**PP), mode | self.keys(what, 0.999, report))
        kept = before.tracks["iteration"] < busiest
        assert kept.any()
        assert f"in iteration {busiest};" in report.error
        assert np.array_equal(result.tracks, before.tracks[kept])
        assert np.array_equal(result.track_clusters, before.track_clusters[kept])
        assert np.array_equal(
            np.repeat(np.arange(len(result.track_frames)), result.track_frames["count"]), result.tracks["frame"]
        )

    def test_the_overlap_of_slices_does_not_count_against_it(self, what):
        uncut = run(simulated(**PP), BOTH_DELTAS)
        keys = BOTH_DELTAS | self.keys(what, 1.2, uncut[1]) | {TRACKER + "maxFramesPerSlice": 6}
        assert not differences(run(simulated(**PP), keys), uncut)
