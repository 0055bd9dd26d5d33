"""The chain behind the tracker gives the bits of its stages on host tables, whatever way a timeframe takes."""

from dataclasses import replace

import numpy as np
import pytest
from its_faults import at_times
from its_runs import TRACKER, settings_of, simulated, tracker_of
from late_backend import LateBackend

from o2flow.barrel.chain import TABLES, BarrelChain, Vertexing, find_vertices
from o2flow.barrel.checks import check_collisions, check_origins, check_v0s
from o2flow.barrel.frame_times import timed_frames
from o2flow.barrel.hosted import ChainedTracker
from o2flow.barrel.settings import Step, chain_settings
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.slices import RefusedTimeframeError, TooDenseError
from o2flow.errors import UserError
from o2flow.its.frames import BC_PER_ORBIT, Readout, frame_times
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, MeanVertex, empty_reconstruction
from o2flow.messages.table import Table
from o2flow.simulation.staggering import regroup


def sample():
    return simulated(events=60, frames=30, seed=77, late_clusters=0.03, beam_x=0.1)


def chained(backend, keys=(), **conditions):
    settings = settings_of(dict(keys))
    tracker = ChainedTracker(backend, settings, chain_settings(list(Step), {}))
    tracker.set_conditions(replace(sample().conditions, **conditions))
    return tracker


def together(tracker, clusters, wanted=TABLES, wants_tracks=True):
    return tracker.start_chain(clusters, False, 0, wanted, wants_tracks)(tracker.backend.host_bytes)


def one_by_one(result, report, backend=None):
    """Each stage from the host's copy of the earlier ones' results, as their own devices do it."""
    timed, tables, given = timed_frames(result.track_frames, 0, Readout(), report.frame_length.bc), {}, None
    for step in Step:
        chain = BarrelChain(backend or CpuBackend(), chain_settings([step], {}), sample().conditions.bz, None)
        products = chain.run(result, timed, given)
        tables |= products.tables
        given = Vertexing(tables["collisions"], tables["associations"], products.beam, tables.get("v0s"))
    return bits(tables)


def bits(tables):
    return {name: table.tobytes() for name, table in tables.items()}


@pytest.fixture(scope="module")
def plain():
    """The tracker's result and report, and the tables."""
    result, report = tracker_of(sample(), {}).run(sample().timeframes[0].clusters, first_orbit=0)
    return result, report, one_by_one(result, report)


def test_the_recorded_chain_has_the_stages_bits_and_uploads_no_track(overlapping_backend, plain, monkeypatch):
    tracker, clusters = chained(overlapping_backend), sample().timeframes[0].clusters
    records, record = [], overlapping_backend.record
    monkeypatch.setattr(overlapping_backend, "record", lambda work: records.append(1) or record(work))
    monkeypatch.delattr(BarrelChain, "run")

    for _ in range(4):
        result, _, products = together(tracker, clusters)
        assert bits(products.tables) == plain[2]
        assert result.tracks.tobytes() == plain[0].tracks.tobytes()

    assert records
    assert products.sizes.collisions > 30 and products.sizes.v0s > 5
    assert min(products.milliseconds[step] for step in Step) > 0


def test_stages_on_host_tables_have_the_same_bits_on_every_back_end(backend, plain):
    assert one_by_one(*plain[:2], backend) == plain[2]


def test_only_what_is_wanted_comes_down_and_dead_parts_are_still_seen(overlapping_backend):
    clusters, truth = sample().timeframes[0].clusters, sample().timeframes[0].truth
    compact = np.asarray(clusters.compact)
    on_layer = np.flatnonzero(truth["cluster_layer"] == 4)[::2]
    compact["chip"][on_layer] = compact["chip"][on_layer].min()  # Their tracks now have a hole.
    holed, tracker = replace(clusters, compact=Table.of(compact)), chained(overlapping_backend)

    whole, whole_report, everything = together(tracker, holed)
    result, report, products = together(tracker, holed, ["aod_tracks"], wants_tracks=False)

    assert bits(products.tables) == {"aod_tracks": everything.tables["aod_tracks"].tobytes()}
    assert len(result.tracks) <= 300 < len(whole.tracks) == result.track_frames["count"].sum()
    assert report.dead_parts == whole_report.dead_parts != []


@pytest.mark.parametrize("way", ["slices", "memory limit", "small room", "per-cluster limit"])
def test_a_timeframe_that_goes_by_the_host_has_the_same_bits(way, plain):
    keys = {"slices": {TRACKER + "maxFramesPerSlice": 7}, "per-cluster limit": {TRACKER + "cellsPerClusterLimit": 1e6}}
    backend = LateBackend(1, 2_000_000 if way == "memory limit" else None)
    tracker = chained(backend, keys.get(way, {}))
    tracker._chain.v0_room = 2 if way == "small room" else None

    for _ in range(2):
        _, report, products = together(tracker, sample().timeframes[0].clusters, wants_tracks=False)
        assert bits(products.tables) == plain[2]

    assert (report.slices > 1) == (way in ("slices", "memory limit"))
    assert backend.pool.peak <= (backend.pool.limit or np.inf)
    assert way != "small room" or tracker._chain.v0_room >= products.sizes.v0s


@pytest.mark.parametrize("fault", ["stray", "no times", "staggered"])
def test_odd_frames_give_the_stages_bits_and_keep_their_collisions(fault, plain):
    timeframe = sample().timeframes[0]
    times = frame_times(timeframe.clusters.frames)
    if fault == "staggered":
        layers, readout = timeframe.truth["cluster_layer"], [(198, 0)] * 3 + [(594, 0)] * 4
        clusters, _ = regroup(timeframe.clusters, layers, sample().conditions.dictionary, times + 99, readout)
    else:
        clusters = at_times(timeframe.clusters, times * 0 if fault == "no times" else times + 10**9 * (times == 990))

    result, report, products = together(chained(CpuBackend()), clusters)

    collisions = products.tables["collisions"]
    assert bits(products.tables) == one_by_one(result, report)
    assert len(collisions) > 0.8 * len(plain[2]["collisions"]) / collisions.dtype.itemsize
    assert 0 < collisions["time"].min() < collisions["time"].max() < 30 * 891 / 40


def test_the_bias_and_the_mean_vertex_reach_the_stages():
    clusters, beam = sample().timeframes[0].clusters, MeanVertex(0.1, 0, 0, 0.002, 0.002, 5)
    usual, late = (
        together(chained(CpuBackend(), alpide_param=param), clusters)[2].tables["collisions"]["time"]
        for param in (None, {"roFrameLengthInBC": 198, "roFrameBiasInBC": 80})
    )
    shifted = chain_settings([Step.COLLISIONS], {"mvbias.xyz[1]": "0.25"})
    nothing = empty_reconstruction(clusters.frames, 7)

    products = BarrelChain(CpuBackend(), shifted, -5, beam).run(nothing, timed_frames(clusters.frames, 0, Readout()))

    assert np.median(late) - np.median(usual) == pytest.approx(80 / 40.0789, abs=1e-3)
    assert products.beam[["x", "y"]].item() == pytest.approx((0.1, 0.25))


@pytest.mark.parametrize("frames", [0, 3])
def test_no_tracks_give_empty_tables(backend, frames):
    nothing = empty_reconstruction(np.zeros(frames, FRAME), 7)
    chain = BarrelChain(backend, chain_settings(list(Step), {}), 5, None)

    tables = chain.run(nothing, timed_frames(nothing.track_frames, 5, Readout())).tables

    assert {name: len(table) for name, table in tables.items()} == dict.fromkeys(TABLES, 0)


def test_no_clusters_give_empty_tables_behind_the_tracker(backend):
    clusters = sample().timeframes[0].clusters
    nothing = Clusters(Table.empty(0, COMPACT_CLUSTER), clusters.patterns[:0], np.zeros(2, FRAME))

    _, _, products = together(chained(backend), nothing, wants_tracks=False)

    assert not any(products.sizes)


def test_tracks_that_do_not_fit_the_memory_limit_are_refused(plain):
    with pytest.raises(TooDenseError, match=r"vertices of \d+ tracks .* limit of 50000 bytes"):
        find_vertices(CpuBackend(1, 50_000), plain[0], -5)


@pytest.mark.parametrize(
    ("crossings", "first_orbit", "origin", "expected"),
    [
        ([0, 0, 0], 7, 7, [0, 198, 396]),
        ([3564, 3762, 10**9, 4158, 4158], 1, 1, [0, 198, 198, 594, 594]),
        ([10**9, 3564, 3762, 3960], 1, 1, [0, 0, 198, 396]),
        ([3564 * 9000 + 198, 3564 * 9000 + 396], 0, 9000, [198, 396]),
        ([3564, 3762], 50, 1, [0, 198]),
        ([3564, 3762], None, 1, [0, 198]),
    ],
)
def test_frames_get_times_that_never_fall_from_an_origin_near_them(crossings, first_orbit, origin, expected):
    frames = np.zeros(len(crossings), FRAME)
    frames["orbit"], frames["bc"] = np.divmod(crossings, BC_PER_ORBIT)

    clock, timed = timed_frames(frames, first_orbit, Readout(), 198)

    assert (clock.first_orbit, (frame_times(timed) - origin * BC_PER_ORBIT).tolist()) == (origin, expected)


def test_staggered_frames_have_their_own_layers_bias_and_a_minute_is_refused():
    layers = {"roFrameLayerLengthInBC": (594, 594, 198, 0, 0, 0, 0), "roFrameLayerBiasInBC": (1, 2, 3, 0, 0, 0, 0)}
    readout, frames = Readout({}, {"roFrameLengthInBC": 891, "roFrameBiasInBC": 64, **layers}), np.zeros(2, FRAME)

    assert [timed_frames(frames, 0, readout, length).clock.bias for length in (198, 594, 891)] == [3, 2, 64]
    frames["orbit"] = 1, 700_000
    with pytest.raises(RefusedTimeframeError, match="span"):
        timed_frames(frames, 0, readout)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("y", np.nan, "y that is no number"),
        ("cov", np.inf, "cov"),
        ("snp", 1.5, "snp"),
        ("frame", 10**6, "another frame"),
    ],
)
def test_a_spoilt_track_is_named(plain, column, value, cause):
    tracks = Table.joined([plain[0].tracks])
    (tracks if column == "frame" else tracks["inner"])[column][17] = value

    with pytest.raises(UserError, match=f"track 17 .*{cause}"):
        find_vertices(CpuBackend(), replace(plain[0], tracks=tracks), -5)


def test_vertices_that_do_not_fit_their_tracks_are_refused(plain):
    result = plain[0]
    found, tracks, frames = find_vertices(CpuBackend(), result, sample().conditions.bz), len(result.tracks), 30
    tables = found.collisions, found.associations, found.beam
    check_collisions(*tables, tracks, frames), check_v0s(found.v0s, tracks, len(found.collisions))
    check_origins(found.v0s, result.tracks, found.collisions)
    shifted = found.collisions[np.roll(np.arange(len(found.collisions)), 1)]

    for check, cause in (
        (lambda: check_collisions(*tables, tracks + 1, frames), "from another run"),
        (lambda: check_collisions(*tables, tracks, 2), "frame outside 0 to 1"),
        (lambda: check_collisions(found.collisions[:3], *tables[1:], tracks, frames), "primary vertex outside -1 to 2"),
        (lambda: check_v0s(found.v0s, 5, len(found.collisions)), "positive track outside"),
        (lambda: check_origins(found.v0s, result.tracks[np.arange(tracks)[::-1]], found.collisions), "wrong charge"),
        (lambda: check_origins(found.v0s, result.tracks, shifted), "another primary vertex"),
        (lambda: find_vertices(CpuBackend(), replace(result, track_frames=result.track_frames[:9]), -5), "do not list"),
    ):
        with pytest.raises(UserError, match=cause):
            check()
