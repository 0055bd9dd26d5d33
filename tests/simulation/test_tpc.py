import numpy as np
import pytest
from tpc_inputs import NOMINAL, by_row, sort_key

from o2flow.errors import UserError
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.simulation.tpc_timeframes import o2_order, simulate_tpc
from o2flow.tpc.clusters import CLUSTER
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.geometry import PAD_WIDTH, PADS, ROW_X


@pytest.fixture(scope="module")
def timeframe():
    native, tracks = simulate_tpc(400_000, NOMINAL, (3,), threads=2)
    return native, tracks, np.repeat(np.arange(36 * 152), native.counts)


@pytest.mark.parametrize("clusters", [0, 1, 188, 189, 5000])
@pytest.mark.parametrize("conditions", [NOMINAL, Conditions(0, 0), Conditions(50, 1)], ids=str)
def test_any_size_is_met_exactly_and_in_order(clusters, conditions):
    native, tracks = simulate_tpc(clusters, conditions, (1,))
    tracks.check(clusters)
    assert native.counts.sum() == len(native.clusters) == clusters
    assert all(row == sorted(row, key=sort_key) for row in by_row(native).values())
    assert (native.clusters["timeFlagsPacked"] % 2**24 < 64 * (conditions.max_time_bin or 512)).all()


def test_ties_are_broken_on_every_key():
    rng = np.random.default_rng(1)
    clusters = np.array([tuple(values) for values in rng.integers(0, 2, (500, 6)).tolist()], CLUSTER)
    clusters["timeFlagsPacked"] |= rng.integers(0, 2, 500, np.uint32) << 24
    assert clusters[o2_order(np.zeros(500, int), clusters)].tolist() == sorted(clusters.tolist(), key=sort_key)


def test_the_seed_decides_and_the_threads_do_not(timeframe):
    again, other = (simulate_tpc(400_000, NOMINAL, (seed,), threads=1) for seed in (3, 4))
    np.testing.assert_equal([again[0].message, vars(again[1])], [timeframe[0].message, vars(timeframe[1])])
    assert (other[0].counts != again[0].counts).any()


def test_the_mix_is_that_of_a_pb_pb_timeframe(timeframe):
    native, tracks, rows = timeframe
    assert len(tracks.clusters) / len(native.clusters) == pytest.approx(0.48, abs=0.02)
    assert tracks.lengths.mean() == pytest.approx(92, abs=4)
    same_track = np.diff(np.repeat(np.arange(len(tracks.lengths)), tracks.lengths)) == 0
    sector_changes = np.count_nonzero(np.diff(rows[tracks.clusters] // 152)[same_track])
    assert sector_changes / len(tracks.lengths) == pytest.approx(0.5, abs=0.15)
    assert (native.clusters["padPacked"] < 64 * PADS[rows % 152]).all()


def test_tracks_bend_as_their_charge_and_the_field_say(timeframe):
    native, tracks, rows = timeframe
    ratios = []
    for q2pt, members in zip(tracks.q2pt, np.split(tracks.clusters, np.cumsum(tracks.lengths)), strict=False):
        sectors, local_rows = np.divmod(rows[members], 152)
        if len(members) > 100 and len(set(sectors)) == 1:
            pads = native.clusters["padPacked"][members] / 64 - PADS[local_rows] / 2
            y = pads * PAD_WIDTH[local_rows] * (1 if sectors[0] < 18 else -1)
            ratios.append(2 * np.polyfit(ROW_X[local_rows], y, 2)[0] / (-0.000299792458 * NOMINAL.bz * q2pt))
    assert np.median(ratios) == pytest.approx(1, abs=0.1)


def test_only_simulated_tpc_files_are_replaced(tmp_path):
    options = SimulationOptions(events=1, tpc_clusters=100)
    write_sample(tmp_path, SimulationOptions(events=1))
    (tmp_path / "tpc-compclusters.root").write_text("recorded data")
    with pytest.raises(UserError, match=r"tpc-compclusters\.root exists and is not part of a simulated sample"):
        write_sample(tmp_path, options)
    assert (tmp_path / "tpc-compclusters.root").read_text() == "recorded data"
    (tmp_path / "tpc-compclusters.root").unlink()
    for _ in range(2):
        write_sample(tmp_path, options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tpc_clusters": -1}, "number of TPC clusters"),
        ({"tpc_clusters": 10**10}, "number of TPC clusters"),
        ({"tpc_clusters": 1, "tpc_max_time_bin": 2**18}, "last time bin"),
        ({"tpc_max_time_bin": 0}, "needs --tpc-clusters"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        SimulationOptions(**options)
