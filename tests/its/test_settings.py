import numpy as np
import pytest

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.its.settings import make_settings

TRACKER, VERTEXER = "ITSCATrackerParam.", "ITSVertexerParam."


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
    settings = make_settings("async", "PbPb", keys | harmless | {TRACKER + "maxMemory": "12e9"})
    assert settings.ignored_keys == tuple(keys)
    assert settings.memory_limit == 12_000_000_000


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (TRACKER + "nThread", "2", r"Inexistant .*nThread\. Did you mean ITSCATrackerParam.nThreads"),
        (TRACKER + "NTHREADS", "2", "Did you mean ITSCATrackerParam.nThreads"),
        (TRACKER + "sysErrY2[7]", "0", "Inexistant ConfigurableParam key"),
        (TRACKER + "deltaRof[0]", "0", "Inexistant ConfigurableParam key"),
        (TRACKER + "deltaRof", "1", "deltaRof=1 is an O2 setting that o2flow does not support"),
        ("fastMultConfig.cutMultClusLow", "100", "does not support"),
        (VERTEXER + "pairCut", "0.04", "does not support"),
        (TRACKER + "trackingMode", "2", "cosmics is not supported"),
        (TRACKER + "nThreads", "0", "from 1 to 1024, not '0'"),
        (TRACKER + "nThreads", "1.5", "whole number"),
        (TRACKER + "nSigmaCut", "nan", "must be a number"),
        (VERTEXER + "phiCut", "0,5", "must be a number .* not '0,5'"),
    ],
)
def test_a_bad_key_is_named(key, value, message):
    with pytest.raises(UserError, match=message):
        make_settings(None, "pp", {key: value})
