"""read_its_clusters, ItsTracker and read_tracks."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from pipes import succeed

import awkward as ak
import numpy as np
import pytest
from ctf_inputs import CODEC

import o2flow
from o2flow.configs.loader import load_detector
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.dpl import Timing
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.track_file import TrackEntry, TrackWriter, read_tracks
from o2flow.its.records import FRAME, TRACK, VERTEX, Annotations, Reconstruction
from o2flow.messages.table import Table
from o2flow.simulation import collisions
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.truth import read_truth

BZ = 2.0
PROPERTIES = ("pt", "tgl", "phi", "charge", "z")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder, SimulationOptions(timeframes=3, events=60, bz=BZ, beam_x=0.05))
    tracker = "o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async"
    succeed(folder, f"o2flow-its-cluster-reader-workflow | {tracker}")
    return folder


def first_clusters(sample):
    return next(o2flow.read_its_clusters(sample / "o2clus_its.root"))


def same(one, other):
    """In all the fields of the first."""
    if one.fields:
        return all(same(one[name], other[name]) for name in one.fields)
    return np.array_equal(*(ak.to_numpy(ak.ravel(each)) for each in (one, other)), equal_nan=True)


def test_the_public_names_are_these_and_cost_nothing_until_used():
    code = "import o2flow, sys; print('numpy' in sys.modules, o2flow.dpl.device.__name__); print(*o2flow.__all__)"
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.splitlines()

    assert lines == [
        "False device",
        "Field ItsClusterer ItsClusters ItsTracker Propagator TpcClusters TpcCodec TpcLocator TpcPoints TpcTracker "
        "TpcTracks TrackFailure UserError find_collisions iterate_aod iterate_tpc_tracks iterate_tracks iterate_v0s "
        "iterate_vertices propagate read_aod read_its_clusters read_tpc_clusters read_tpc_compressed read_tpc_tracks "
        "read_tracks read_v0s read_vertices reconstruct",
    ]
    assert all(getattr(o2flow, name).__doc__ for name in o2flow.__all__)


def test_the_tracker_gives_what_the_workflow_has_written(sample):
    tracker, written = o2flow.ItsTracker(sample / "ccdb"), o2flow.read_tracks(sample / "o2trac_its.root")

    found = ak.Array([tracker.track(each) for each in o2flow.read_its_clusters(sample / "o2clus_its.root")])

    assert len(found) == 3
    assert ak.all(ak.num(found.tracks) > 500)
    assert written.bz.tolist() == [BZ] * 3
    assert same(found, written)
    assert same(o2flow.read_tracks(sample / "o2trac_its.root", timeframes=slice(1, -1)), written[1:2])
    assert len(o2flow.read_tracks(sample / "o2trac_its.root", timeframes=slice(2, 1))) == 0


def test_cupy_arrays_stay_on_their_gpu_and_give_the_same(sample, gpu, host_traffic):
    import cupy

    clusters = first_clusters(sample)
    on_gpu = replace(clusters, **{k: cupy.asarray(v) for k, v in vars(clusters).items() if k != "timing"})

    tracker, written = (
        o2flow.ItsTracker(sample / "ccdb", device=gpu),
        o2flow.read_tracks(sample / "o2trac_its.root", vertex=(0, 0, 0)),
    )
    tracker.track(clusters)
    host_traffic.clear()

    found = tracker.track(on_gpu, vertex=cupy.zeros(3))

    assert same(found.tracks, written.tracks[0])
    assert 0 < max(host_traffic) < 3 * len(clusters.frame_counts) < len(clusters.chip) / 100
    for how in ({"device": "cpu"}, {"device": gpu, "keys": {"ITSCATrackerParam.maxFramesPerSlice": 2}}):
        assert same(o2flow.ItsTracker(sample / "ccdb", **how).track(on_gpu, vertex=(0, 0, 0)).tracks, found.tracks)
    with pytest.raises(o2flow.UserError, match=r"row\[0\] is 600, and must be below 512"):
        tracker.track(replace(on_gpu, row=cupy.full(len(clusters.chip), 600)))
    with pytest.raises(o2flow.UserError, match="has chip number 60000"):
        tracker.track(replace(on_gpu, chip=cupy.full(len(clusters.chip), 60_000)))


def test_points_may_be_cupy_arrays(gpu):
    import cupy

    points = simulate(SimulationOptions(events=5, detector=load_detector("its3"))).timeframes[0].points.points
    arrays = {name: points[name].copy() for name in ("x", "y", "z", "frame")}

    found = o2flow.tracking.track_points(**{k: cupy.asarray(v) for k, v in arrays.items()}, detector="its3", device=gpu)

    assert len(found.tracks) > 20
    assert found.tracks.tobytes() == o2flow.tracking.track_points(**arrays, detector="its3").tracks.tobytes()


def test_primaries_point_at_their_collision(sample):
    truth, timeframes = read_truth(sample / "truth.npz"), o2flow.read_tracks(sample / "o2trac_its.root")
    tracks = timeframes.tracks[timeframes.tracks.vertex >= 0]
    vertex_z, tracks = ak.flatten(timeframes.vertices.z[tracks.vertex]), ak.flatten(tracks)
    chosen = ~tracks.mc_fake & truth["particle_primary"][tracks.mc_track] & (tracks.pt > 0.5) & (tracks.n_clusters == 7)
    tracks, born = tracks[chosen], {name: truth[f"particle_{name}"][tracks[chosen].mc_track] for name in PROPERTIES}

    def spread(values):
        return np.median(np.abs(values))

    assert len(tracks) > 500
    assert np.mean(tracks.charge == born["charge"]) == 1
    assert spread(tracks.pt / born["pt"] - 1) < 0.12
    assert spread(tracks.eta - np.arcsinh(born["tgl"])) < 2e-3
    assert spread(np.sin(tracks.phi - born["phi"])) < 2e-3
    assert np.mean(np.abs(vertex_z[chosen] - born["z"]) < 0.05) > 0.95
    assert spread(tracks.dca_xy) < 40e-4
    assert spread(tracks.dca_z) < 40e-4


def one_track(folder, q2pt, bz, point, **state):
    tracks, frames = Table.of(np.zeros(1, TRACK)), np.array([(0, 0, 0, 1)], FRAME)
    for name, value in {"q2pt": q2pt, **state}.items():
        tracks["inner"][name] = value
    result = Reconstruction(tracks, np.zeros((1, 7), np.int32), frames, Table.empty(0, VERTEX), np.zeros(1, FRAME))
    with TrackWriter(folder / "o2trac_its.root") as writer:
        writer.write(TrackEntry(0, 0, 0, result, None, Annotations(bz=np.array([bz], np.float32))))
    return o2flow.read_tracks(folder, vertex=point).tracks[0, 0]


@pytest.mark.parametrize("turn", [1, -1])
def test_the_closest_approach_of_a_circle(tmp_path, turn):
    """Its radius is 100 cm, it is at (100, 0) heading along x, and its centre lies to the left or to the right."""
    track = one_track(tmp_path, -turn / (0.299792458e-3 * 5 * 100), 5, (-2, 100 * turn, 1), x=100, z=7, tgl=0.5)

    # A quarter turn earlier it has passed (0, ±100), 2 cm inside that point.
    assert track.dca_xy == pytest.approx(2 * turn, abs=1e-3)
    assert track.dca_z == pytest.approx(7 - 0.5 * 50 * np.pi - 1, abs=1e-3)
    assert track.phi == pytest.approx(-turn * np.pi / 2, abs=1e-5)


def test_without_a_field_a_track_is_straight_and_has_no_momentum(tmp_path):
    track = one_track(tmp_path, 3, 0, (0, 0, 0), x=10, y=0.5, z=4, tgl=0.25)

    assert (track.dca_xy, track.dca_z, track.phi, track.charge) == pytest.approx((0.5, 1.5, 0, 0), abs=1e-6)
    assert np.isnan(track.pt)


def test_a_track_without_a_vertex_passes_no_cut_on_its_distance(tmp_path):
    track = one_track(tmp_path, 1, 5, None, x=2, cov=1e-6 * np.eye(5)[np.tril_indices(5)])

    assert track.vertex == -1
    assert np.isnan([track.dca_xy, track.dca_z]).all()


def test_clusters_lie_where_their_tracks_do(sample, device):
    tracks = o2flow.read_tracks(sample)[0].tracks
    tracks = tracks[tracks.n_clusters == 7]

    points = o2flow.ItsTracker(sample / "ccdb", device=device).positions(first_clusters(sample))

    own = points[tracks.clusters[:, 0]]
    assert len(points) == len(first_clusters(sample).chip)
    assert ak.all(points.layer[tracks.clusters[:, 5]] == 5)
    assert ak.all(np.minimum(own.pixels, 15) == tracks.cluster_sizes[:, 0])
    assert np.median((o2flow.propagate(tracks, plane=(tracks.state.x, own.alpha)).position - own).mag) < 5e-4


def test_a_refit_as_a_pion_gives_the_trackers_fit(sample, device):
    timeframes, tracker = o2flow.read_tracks(sample), o2flow.ItsTracker(sample / "ccdb", device=device)
    old = timeframes[0].tracks

    new = tracker.refit(timeframes[0], first_clusters(sample), "pion")

    assert np.median(abs(new.state.q2pt / old.state.q2pt - 1)) < 2e-3
    assert np.nanmedian(abs(new.dca_xy - old.dca_xy) / old.sigma_dca_xy) < 0.02
    assert np.nanmedian(new.sigma_dca_z / old.sigma_dca_z) == pytest.approx(1, abs=0.02)
    assert same(new, o2flow.ItsTracker(sample / "ccdb").refit(timeframes[0], first_clusters(sample), "pion"))
    with pytest.raises(o2flow.UserError, match="the tracks do not lie on these clusters"):
        tracker.refit(timeframes[1], first_clusters(sample), "pion")
    with pytest.raises(o2flow.UserError, match="must be one record"):
        tracker.refit(timeframes, first_clusters(sample), "pion")


@pytest.mark.parametrize("bz", [5, -5])
def test_slow_protons_get_their_momentum_from_a_refit(tmp_path, monkeypatch, bz):
    monkeypatch.setattr(collisions, "PROTON", replace(collisions.PROTON, mean_pt=0.35, per_primary=2))
    truth = write_sample(tmp_path, SimulationOptions(events=60, bz=bz))
    clusters, tracker = first_clusters(tmp_path), o2flow.ItsTracker(tmp_path / "ccdb")
    timeframe = tracker.track(clusters)

    protons = tracker.refit(timeframe, clusters, "proton")

    owners = truth["cluster_particle"][ak.to_numpy(protons.clusters)]
    born = {name: truth[f"particle_{name}"][owners[:, 0]] for name in ("pt", "pdg", "primary")}
    is_pure = (protons.n_clusters == 7) & (owners == owners[:, :1]).all(axis=1)
    slow = is_pure & born["primary"] & (abs(born["pdg"]) == 2212) & (born["pt"] < 0.3)
    before, after = (np.median((each.pt / born["pt"] - 1)[slow]) for each in (timeframe.tracks, protons))
    assert ak.sum(slow) > 100
    assert before < -0.1
    assert abs(after) < 0.04  # The search takes them for pions, and so finds those more often that look softer.
    assert np.median(protons.chi2[slow]) < 10 < np.median(timeframe.tracks.chi2[slow]) / 2
    pulls = [np.nanmedian(abs(each.dca_xy / each.sigma_dca_xy)[slow]) / 0.6745 for each in (timeframe.tracks, protons)]
    assert 0.8 < pulls[1] < 1.35 < pulls[0]


def test_a_file_without_the_field_gets_it_from_its_tracks(sample, tmp_path):
    with TrackWriter(tmp_path / "old.root") as writer:
        for entry in read_tracks(sample / "o2trac_its.root"):
            writer.write(TrackEntry(0, 0, 0, entry.reconstruction))

    assert o2flow.read_tracks(tmp_path / "old.root").bz.tolist() == pytest.approx([BZ] * 3, rel=0.03)


def test_a_file_of_release_0_1_opens():
    timeframes = o2flow.read_tracks(Path(__file__).parents[1] / "formats/o2trac_its_0.1.root")

    assert ak.num(timeframes.tracks).tolist() == [18]
    assert np.nanmedian(np.abs(timeframes.tracks.dca_xy[0])) < 0.02


def test_a_ctf_file_gives_the_same_clusters_with_their_timing(sample, tmp_path):
    timing = Timing(7, 64, 550_000, 5000)
    with ClusterFile(sample / "o2clus_its.root") as file:
        write_ctf(tmp_path / "ctf.root", [CtfTimeframe(timing, [encode_its(CODEC, file.read(0))])])

    (clusters,) = o2flow.read_its_clusters(tmp_path / "ctf.root")

    for name, values in vars(replace(first_clusters(sample), timing=timing)).items():
        assert np.array_equal(getattr(clusters, name), values), name
    with pytest.raises(o2flow.UserError, match="has no TPC data"):
        next(o2flow.read_tpc_compressed(tmp_path / "ctf.root"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: {"row": c.row + 512}, r"row\[\d+\] is \d+, and must be below 512"),
        (lambda c: {"column": c.column[1:]}, "column must have .* values"),
        (lambda c: {"chip": c.chip + 0.5}, "chip has the value .*, which is no uint16"),
        (lambda c: {"chip": np.ma.masked_greater(c.chip, 100)}, "chip has masked values"),
        (lambda c: {"pattern_id": None}, "pattern_id must have"),
        (lambda c: {"frame_counts": c.frame_counts + 1}, "the readout frames hold"),
        (lambda c: {"patterns": c.patterns[:-1]}, "the pattern stream holds"),
    ],
)
def test_bad_clusters_are_refused(sample, change, cause):
    clusters = first_clusters(sample)

    with pytest.raises(o2flow.UserError, match=cause):
        o2flow.ItsTracker(sample / "ccdb").track(replace(clusters, **change(clusters)))


def test_bad_arguments_are_refused_and_idle_keys_named(sample, tmp_path):
    shutil.copy(sample / "truth.npz", tmp_path / "no.root")
    for call, cause in [
        (lambda: o2flow.ItsTracker(tmp_path), "Unable to find object"),
        (lambda: o2flow.ItsTracker(sample / "ccdb", device="gpu"), "one of cpu, cuda, hip"),
        (lambda: o2flow.read_tracks(sample / "o2clus_its.root"), "not its-tracks"),
        (lambda: o2flow.read_tracks(sample / "o2trac_its.root", vertex=(0, 0)), "vertex must have 3 values"),
        (lambda: o2flow.read_tracks(sample / "o2trac_its.root", timeframes=3), "must be a slice"),
        (lambda: next(o2flow.read_its_clusters(tmp_path / "no.root")), "not a ROOT file"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            call()
    with pytest.warns(UserWarning, match="ITSVertexerParam.zCut has no meaning"):
        o2flow.ItsTracker(sample / "ccdb", keys={"ITSVertexerParam.zCut": 1})
