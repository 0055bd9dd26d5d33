import numpy as np
import pytest
from its_runs import GPU, MASK, TRACKER, VERTEXER, settings_of

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.its.idle_keys import idle_keys
from o2flow.its.settings import make_settings


@pytest.fixture(scope="module")
def run(make_tracker, pp):
    return lambda keys: make_tracker(CpuBackend(2), pp.conditions, keys=keys).run(pp.timeframes[0].clusters)[0]


def tracks(result):
    return len(result.tracks)


def complete_tracks(result):
    return (result.track_clusters >= 0).all(axis=1).sum()


def vertices(result):
    return len(result.vertices)


def contributors(result):
    return result.vertices["contributors"].sum()


def weight_of(entry):
    return lambda result: 1 / np.median(result.tracks["inner"]["cov"][:, entry])


@pytest.mark.parametrize(
    ("keys", "falls"),
    [
        ({TRACKER + "nSigmaCut": "0.3"}, complete_tracks),
        ({TRACKER + "minPt": "4"}, tracks),
        ({TRACKER + "nIterations": "1"}, tracks),
        ({TRACKER + "maxChi2NDF": "1"}, tracks),
        ({TRACKER + "maxChi2ClusterAttachment": "3"}, tracks),
        ({TRACKER + "pvRes": "2"}, lambda result: np.count_nonzero(result.tracks["iteration"] == 4)),
        ({TRACKER + "sysErrY2[0]": "1e-5"}, weight_of(0)),
        ({TRACKER + "sysErrZ2[0]": "1e-5"}, weight_of(2)),
        ({VERTEXER + "phiCut": "0.003"}, contributors),
        ({VERTEXER + "tanLambdaCut": "0.002"}, contributors),
        ({VERTEXER + "maxZPositionAllowed": "3"}, vertices),
        ({VERTEXER + "lowMultBeamDistCut": "0", VERTEXER + "clusterContributorsCut": "1000"}, vertices),
    ],
)
def test_a_key_changes_the_result_as_it_should(run, keys, falls):
    assert falls(run(keys)) < 0.9 * falls(run({}))


def test_the_cluster_cut_keeps_a_large_vertex_from_splitting(make_tracker, pbpb):
    def count(keys):
        tracker = make_tracker(CpuBackend(2), pbpb.conditions, "sync", "PbPb", keys)
        return vertices(tracker.run(pbpb.timeframes[0].clusters)[0])

    assert count({}) < 0.7 * count({VERTEXER + "clusterCut": "0"})


def test_the_radius_sigma_holds_a_vertex_to_the_axis_where_no_beam_is_found(make_tracker, simulated):
    sample = simulated(beam_type="pp", events=1, seed=2, beam_x=0.02)

    def vertex_x(keys):
        result, report = make_tracker(CpuBackend(), sample.conditions, keys=keys).run(sample.timeframes[0].clusters)
        assert report.beam == (0, 0)
        return result.vertices["x"].item()

    assert vertex_x({}) == pytest.approx(sample.truth["event_x"][0], abs=0.01)
    assert abs(vertex_x({VERTEXER + "vertRadiusSigma": "0.0001"})) < 0.001


def test_the_beam_type_is_a_set_of_keys():
    keys = {VERTEXER + "phiCut": "0.5", VERTEXER + "tanLambdaCut": "0.2", VERTEXER + "clusterContributorsCut": "3"}
    assert make_settings("sync", "PbPb", keys).vertexer == make_settings("sync", "pp", {}).vertexer
    assert make_settings("async", "PbPb", {}).vertexer.low_multiplicity_distance == 0


def test_the_option_wins_over_the_key_for_the_mode():
    key = {TRACKER + "trackingMode": "1"}
    modes = [make_settings(mode, "pp", keys).mode for mode, keys in [(None, {}), (None, key), ("sync", key)]]
    assert modes == ["sync", "async", "sync"]


def test_o2s_production_keys_are_accepted():
    keys = {TRACKER + "nROFsPerIterations": "12", TRACKER + "perPrimaryVertexProcessing": "true"}
    harmless = {TRACKER + "deltaRof": "0", TRACKER + "useDiamond": "False", TRACKER + "diamondPos[2]": "0."}
    settings = make_settings("async", "PbPb", keys | harmless | {TRACKER + "maxMemory": "12e9", VERTEXER + "zCut": "1"})
    assert set(settings.ignored_keys) == {*keys, VERTEXER + "zCut"}
    assert (settings.frames_per_slice, settings.memory_limit) == (None, 12_000_000_000)


def test_a_time_error_lets_tracks_cross_frames_unless_that_is_ruled_out():
    keys = {TRACKER + "addTimeError[2]": "30"}
    cases = [("async", keys), ("async", keys | {TRACKER + "deltaRof": "0"}), ("cosmics", keys)]
    assert [make_settings(mode, "pp", given).tracks_across_frames for mode, given in cases] == [True, False, False]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (TRACKER + "nThread", "2", r"Inexistant .*nThread\. Did you mean ITSCATrackerParam.nThreads"),
        (TRACKER + "NTHREADS", "2", "Did you mean ITSCATrackerParam.nThreads"),
        (TRACKER + "sysErrY2[7]", "0", "Inexistant ConfigurableParam key"),
        (TRACKER + "deltaRof[0]", "0", "Inexistant ConfigurableParam key"),
        (TRACKER + "useTrackFollower", "1", "useTrackFollower=1 is not supported"),
        (TRACKER + "deltaRof", "2", "from 0 to 1"),
        (TRACKER + "trackingMode", "3", "from -1 to 2"),
        (TRACKER + "minTrackLgtIter[1]", "3", "at least 4 clusters"),
        (TRACKER + "minTrackLgtIter[4]", "5", "Inexistant"),
        (TRACKER + "startLayerMask[0]", "0x80", "from 0 to 127"),
        (TRACKER + "corrType", "lut", "one of NONE, TABLE, MAP"),
        (TRACKER + "useDiamond", "yes", "true, false, 1 or 0"),
        (MASK + "cutRandomFraction", "50", "from -1 to 1"),
        (GPU + "nThreads", "2048", "from -1 to 1024"),
        (GPU + "nStreams", "0", "from 1 to 32"),
        (TRACKER + "nThreads", "0", "from 1 to 1024, not '0'"),
        (TRACKER + "nThreads", "1.5", "whole number"),
        (TRACKER + "nSigmaCut", "nan", "must be a number"),
        (VERTEXER + "phiCut", "0,5", "must be a number .* not '0,5'"),
    ],
)
def test_a_bad_key_is_named(key, value, message):
    with pytest.raises(UserError, match=message):
        make_settings(None, "pp", {key: value})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({TRACKER + "doUPCIteration": 1, VERTEXER + "nIterations": 1}, "needs the vertexer's second pass"),
        ({TRACKER + "doUPCIteration": 1, TRACKER + "useDiamond": 1}, "useDiamond goes neither"),
        ({"mode": "cosmics", TRACKER + "useDiamond": 1}, "useDiamond goes neither"),
        ({"mode": "cosmics", TRACKER + "deltaRof": 1}, "deltaRof does not apply to cosmics mode"),
        ({"mode": "cosmics", TRACKER + "doUPCIteration": 1}, "doUPCIteration does not apply to cosmics mode"),
        ({TRACKER + "corrType": "none", TRACKER + "useFastMaterial": 1}, "corrType is none, but .* asks for table"),
        ({TRACKER + "corrType": "table", TRACKER + "useMatCorrTGeo": 1}, "corrType is table, but .* asks for map"),
        ({MASK + "cutMultClusLow": 9, MASK + "cutMultClusHigh": 8}, "above cutMultClusHigh"),
        ({MASK + "cutMultVtxLow": 9, MASK + "cutMultVtxHigh": 8}, "above cutMultVtxHigh"),
        ({MASK + "firstLayer": 5, MASK + "lastLayer": 4}, "lastLayer must be a number from 5 to 6"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        settings_of(keys)


def test_the_full_geometry_wins_over_fast_material_as_in_o2():
    fast = {TRACKER + "useFastMaterial": 1}
    assert [settings_of(keys).fit.material for keys in (fast, fast | {TRACKER + "useMatCorrTGeo": 1})] == [
        "table",
        "map",
    ]


@pytest.mark.parametrize(
    ("name", "values", "field", "expected"),
    [
        ("maxMemory", (5, 7), "memory_limit", 5),
        ("nThreads", (1, 7), "threads", 7),
        ("dropTFUponFailure", (0, 1), "drops_failed_timeframes", True),
        ("printMemory", (0, 1), "prints_memory", True),
        ("saveTimeBenchmarks", (0, 1), "saves_times", True),
    ],
)
def test_the_tracker_and_the_vertexer_share_these_keys(name, values, field, expected):
    for first, second in values, values[::-1]:
        assert getattr(settings_of({TRACKER + name: first, VERTEXER + name: second}), field) == expected
    assert getattr(settings_of({}), field) != expected
    assert not idle_keys(settings_of({"mode": "cosmics", VERTEXER + name: 1}))


@pytest.mark.parametrize(
    ("key", "idle_with", "effective_with"),
    [
        (TRACKER + "diamondPos[1]", {}, {TRACKER + "useDiamond": 1}),
        (TRACKER + "pvRes", {"mode": "cosmics"}, {}),
        (TRACKER + "overrideBeamEstimation", {"mode": "cosmics"}, {}),
        (TRACKER + "fataliseUponFailure", {}, {TRACKER + "cellsPerClusterLimit": 2}),
        (TRACKER + "startLayerMask[3]", {}, {TRACKER + "doUPCIteration": 1}),
        (TRACKER + "minPtIterLgt[4]", {"mode": "sync"}, {}),
        (GPU + "nBlocksLayerCells[2]", {TRACKER + "nIterations": 1}, {}),
        (VERTEXER + "phiCut", {"mode": "cosmics"}, {}),
        (VERTEXER + "vertPerRofThreshold", {}, {VERTEXER + "nIterations": 2}),
        (MASK + "cutMultClusLow", {}, {MASK + "cutMultClusHigh": 9}),
        (MASK + "accCorr[3]", {}, {MASK + "cutMultClusHigh": 9}),
        (MASK + "cutMultVtxHigh", {}, {MASK + "cutMultVtxLow": 0}),
        (MASK + "randomSeed", {}, {MASK + "cutRandomFraction": 0.5}),
    ],
)
def test_a_key_that_the_others_leave_without_effect_is_noticed(key, idle_with, effective_with):
    assert list(idle_keys(settings_of({key: 1} | idle_with))) == [key]
    assert not idle_keys(settings_of({key: 1} | effective_with))
