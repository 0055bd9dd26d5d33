"""The TPC's clusters of the collisions, against answers that owe nothing to the simulator or the tracker."""

import numpy as np
import pytest
from click.testing import CliRunner
from tpc_samples import tpc_sample
from tpc_tracking import rows_of

from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.io.labels import split_labels
from o2flow.simulation.collisions import KAON, PION, POSITRON, PROTON, make_particles
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.scoring import core_width
from o2flow.simulation.tpc_readout import AT_EDGE, SPLIT_IN_PAD, read_out_tpc
from o2flow.simulation.tpc_signals import SIGNAL, cross_rows, ionisation
from o2flow.simulation.tpc_transport import follow
from o2flow.simulation.tpc_truth import tpc_truth_of
from o2flow.simulation.truth_files import open_truth
from o2flow.tpc.clusters import TIME_BITS
from o2flow.tpc.codec import truncation
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.tpc.files.drift_files import TGL, parse_tgl
from o2flow.tpc.geometry import PAD_WIDTH, PADS, ROW_PITCH, ROW_X, ROWS
from o2flow.track.field import Field
from o2flow.track.field_object import FIELD, parse_field
from o2flow.track.helix import Helices, curvature
from o2flow.workflows.sim import main

USUAL = {"events": 100, "current": -30_000}


def shoot(species, momentum, start=(0, 0, 0), field=Field.uniform(0), count=1):  # noqa: B008
    columns = np.ones(count, int), np.zeros(count, int), np.tile(start, (count, 1)), np.tile(momentum, (count, 1))
    return follow(np.random.default_rng(1), make_particles(species, *columns), field)


def misses_of_stiff_tracks(sample):
    """The clusters' corrected y and z, less those of the true helices from the first row."""
    truth, rows = sample.truth, rows_of(sample.clusters)
    particle = truth.particle[truth.labels.first[:-1]]
    stiff = np.hypot(truth.particles["tpc_px"], truth.particles["tpc_py"]) > 1
    chosen = (particle >= 0) & (stiff & (np.abs(truth.particles["tgl"]) < 1))[particle] & (rows % 152 < 30)
    true = {name: values[particle[chosen]].astype(float) for name, values in truth.particles.items()}
    (sector, row), clusters = np.divmod(rows[chosen], 152), sample.clusters.clusters[chosen]
    side, alpha = np.where(sector < 18, 1, -1), np.radians(20 * sector + 10)
    y = side * (clusters["padPacked"] / 64 - (PADS[row] - 1) / 2) * PAD_WIDTH[row]
    drift = ((clusters["timeFlagsPacked"] % 2**TIME_BITS / 64 - 8.28) * 0.199606 - true["time"]) * sample.drift.velocity
    dx, dy, dz = sample.correction.at(sector, row, y, drift) if sample.correction else (0, 0, 0)
    pt, phi = np.hypot(true["tpc_px"], true["tpc_py"]), np.arctan2(true["tpc_py"], true["tpc_px"])
    bending = curvature(true["charge"] / pt, sample.field.central)
    start = Helices(true["tpc_x"], true["tpc_y"], true["tpc_z"], phi, true["tpc_pz"] / pt, bending)
    there = start.advanced(start.path_to_plane(alpha, ROW_X[row] + dx))
    return y + dy - (there.y * np.cos(alpha) - there.x * np.sin(alpha)), side * (250 - drift) + dz - there.z


@pytest.mark.parametrize(
    "options", [USUAL, USUAL | {"tpc_distortions": 3}, {"events": 50, "bz": 2, "tpc_drift_velocity": 2.7}]
)
def test_clusters_lie_on_their_particles_within_the_errors_of_the_inner_rows(options):
    for misses in misses_of_stiff_tracks(tpc_sample(**options)):
        assert len(misses) > 1000
        assert abs(np.median(misses)) < 0.01
        assert 0.12 < core_width(misses) < 0.22


def test_the_distortions_have_their_size_and_change_sign_between_the_field_cages():
    correction = tpc_sample(**USUAL, tpc_distortions=3).correction
    (inner, around, _), (outer, *_), at_readout = (
        correction.at(np.arange(36), row, 0, drift) for row, drift in ((0, 250), (151, 250), (0, 0))
    )
    assert inner.min() == pytest.approx(-3, abs=0.3)
    assert np.ptp(inner) > 0.5
    assert (outer > 1).all()
    assert (around > 0.5).all()
    assert np.abs(at_readout).max() < 1e-3


@pytest.mark.parametrize("options", [{}, {"digits": True, "dead_chips": 0.1, "late_clusters": 0.1}])
def test_the_tpc_changes_no_its_cluster_and_shares_their_particles(options):
    plain, barrel = (simulate(SimulationOptions(timeframes=2, events=3, tpc=tpc, **options)) for tpc in (False, True))
    for one, other in zip(plain.timeframes, barrel.timeframes, strict=True):
        assert all(map(np.array_equal, vars(one.clusters).values(), vars(other.clusters).values()))
        in_its, in_tpc = (set(split_labels(each.labels.labels)[0]) for each in (other, other.tpc))
        primaries = in_tpc & set(
            np.flatnonzero(barrel.truth["particle_primary"] & (abs(barrel.truth["particle_tgl"]) < 1.5))
        )
        assert len(primaries & in_its) == len(primaries) > 5
    made = [np.append(each.truth["particle_pt"], 0)[each.truth["cluster_particle"]] for each in (plain, barrel)]
    np.testing.assert_array_equal(*made)


def test_a_straight_line_passes_every_row_and_changes_sides_at_the_electrode():
    steps, _ = shoot(PROTON, 1e4 * np.array([np.cos(np.pi / 18), np.sin(np.pi / 18), -0.1]), start=(0, 0, 15))
    passages = cross_rows(steps.points, np.sign(steps.points[:, 1, 2]))

    np.testing.assert_array_equal(passages.row, np.arange(152) + 18 * 152 * (ROW_X > 150))
    np.testing.assert_allclose(passages.place, [np.zeros(152), 250 - np.abs(15 - ROW_X / 10)], atol=1e-3)


def test_the_solenoid_bends_as_the_lorentz_force_says():
    field, momentum, start = Field.solenoid(-30_000), 30 * np.array([1, 0, 0.9]), np.array([86.0, 0, 80])
    steps, _ = shoot(PROTON, momentum, start, field, count=200)
    last = steps.points[-1, 2]
    place, heading = start, momentum / np.linalg.norm(momentum)
    while place[0] < last[0]:
        x, y, z = (place + heading / 4) / 250
        outward = -(field.linear / 2 + field.quadratic * z)
        b = outward * x, outward * y, field.central + field.linear * z + field.quadratic * (z**2 - (x**2 + y**2) / 2)
        turn = 0.299792458e-3 / np.linalg.norm(momentum) * np.cross(heading, b) / 2
        place, heading = place + (heading + turn / 2) / 2, heading + turn
    ends = steps.points[np.abs(steps.points[:, 2, 0] - last[0]) < 1, 2]
    assert ends[:, 1].mean() == pytest.approx(place[1] - (place[0] - last[0]) * heading[1] / heading[0], rel=1e-3)


def test_the_walls_scatter_and_slow_as_a_tenth_of_a_radiation_length():
    steps, _ = shoot(PION, [1, 0, 0], count=2000)
    in_gas = (steps.points[:, 0, 0] > 85.5) & (steps.points[:, 0, 0] < 91.5)
    assert core_width(steps.tgl[in_gas]) == pytest.approx(0.0136 * np.sqrt(0.094) * 0.87, rel=0.1)
    assert 1 - steps.pt[in_gas].mean() == pytest.approx(3.55 * 1.9e-3, rel=0.15)
    assert in_gas.sum() / 2000 == pytest.approx(np.exp(-3.55 / 70 - 88 / 5590), abs=0.02)


def test_kaons_decay_at_their_rate_into_muons_and_pions():
    _, daughters = shoot(KAON, [0.5, 0, 0], start=(90, 0, 1), count=2000)
    assert len(daughters) / 2000 == pytest.approx(1 - np.exp(-162 * KAON.mass / (0.5 * 371.1)), abs=0.03)
    assert np.mean(daughters["pdg"] == -13) == pytest.approx(0.64, abs=0.05)
    assert set(daughters["pdg"]) == {-13, 211}


def test_a_slow_particle_spirals_and_only_its_way_out_is_its_first_leg():
    steps, _ = shoot(POSITRON, [0.05, 0, 0.005], (150, 0, 1), Field.uniform(5))
    radius = np.hypot(*steps.points[:, 0, :2].T)
    turn = steps.first_leg.sum()
    assert (np.diff(radius[:turn]) > 0).all()
    assert radius[turn + 1] < radius[turn]
    assert not steps.first_leg[turn:].any()
    assert (np.diff(radius[turn:]) > 0).any()


def test_charges_follow_bethe_and_bloch_with_a_long_tail():
    sample = tpc_sample(**USUAL)
    true, particle = sample.truth.particles, sample.truth.particle[sample.truth.labels.first[:-1]]
    pt, rows = np.hypot(true["tpc_px"], true["tpc_py"]), rows_of(sample.clusters) % 152
    for species in PION, PROTON:
        chosen = (particle >= 0) & ((np.abs(true["pdg"]) == species.pdg) & (pt > 0.6))[particle] & (rows < 63)
        secant = np.hypot(1, true["tgl"][particle[chosen]])
        expected = 73 * ionisation(pt[particle[chosen]] * secant / species.mass) * ROW_PITCH[0] * secant
        ratios = np.sort(sample.clusters.clusters["qTot"][chosen] / expected)
        assert ratios[: len(ratios) * 6 // 10].mean() == pytest.approx(1, abs=0.04)
        assert 0.01 < np.mean(ratios > 8) < 0.04
    assert ionisation(np.array([0.5, 3.5, 1000])) == pytest.approx([4.51, 0.97, 1.61], rel=0.01)


def test_close_signals_merge_and_keep_both_particles():
    signals = np.zeros(4, SIGNAL)
    signals["pad"], signals["time"], signals["particle"] = [20, 21, 40, 0.2], 100, [5, 6, 7, 8]
    signals["pad_width"], signals["time_width"], signals["total"], signals["peak"] = (
        1,
        1,
        [32, 96, 64, 64],
        [5, 15, 9, 9],
    )
    native, truth = read_out_tpc(np.random.default_rng(1), signals, np.zeros(ROWS, bool), Conditions(0, 1000))

    assert (native.clusters["padPacked"] / 64).tolist() == pytest.approx([0.2, 20.75, 40], abs=0.01)
    assert native.clusters["qTot"].tolist() == [64, 128, 64]
    assert (native.clusters["timeFlagsPacked"] >> TIME_BITS | [0, SPLIT_IN_PAD, 0]).tolist() == [
        AT_EDGE,
        SPLIT_IN_PAD,
        0,
    ]
    assert [truth[name].tolist() for name in ("tpc_particle", "shared_cluster", "shared_particle")] == [
        [8, 6, 7],
        [1],
        [5],
    ]


def test_noise_has_its_share_dead_rows_are_empty_and_truncation_changes_nothing():
    sample = tpc_sample(tpc_noise=1.0, tpc_dead=(" 0-35 : 70", "3:0-62"))
    dead = np.zeros((36, 152), bool)
    dead[:, 70] = dead[3, :63] = True

    assert np.mean(sample.truth.particle < 0) == pytest.approx(0.5, abs=0.02)
    assert not sample.clusters.counts[dead.ravel()].any()
    assert sample.clusters.counts[~dead.ravel()].astype(bool).mean() > 0.98
    clusters = tpc_sample(**USUAL).clusters.clusters
    for name, kept in ("qTot", truncation.Q_TOT), ("qMax", truncation.Q_MAX), ("sigmaPadPacked", truncation.WIDTH):
        np.testing.assert_array_equal(kept[clusters[name]], clusters[name])


def test_the_files_hold_the_clusters_their_truth_and_their_conditions(tmp_path):
    options = {"timeframes": 2, "events": 3, "current": 12_000, "tpc_drift_velocity": 2.6}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = CliRunner().invoke(main, ["--output-dir", str(tmp_path), "--tpc", *words])
    expected = simulate(SimulationOptions(tpc=True, **options))
    last, truth = expected.timeframes[1].tpc, open_truth(tmp_path).tpc(1)

    assert f"have {len(expected.truth['tpc_tf']):,} TPC clusters" in result.output
    with ClusterFile(tmp_path / "tpc-native-clusters.root") as file:
        native, tracks = file.read(1)
        np.testing.assert_equal(vars(file.read_labels(1, native.counts)), vars(last.labels))
    np.testing.assert_array_equal(native.message, last.clusters.message)
    assert (len(tracks.lengths), native.conditions.bz) == (0, pytest.approx(2.002672))
    np.testing.assert_equal(vars(truth.labels), vars(last.labels))
    np.testing.assert_equal(truth.particles, tpc_truth_of(expected.truth, 1).particles)
    assert set(truth.particles["event"]) <= {3, 4, 5}
    assert parse_field(FIELD.file_in(tmp_path / "ccdb").read_bytes()) == pytest.approx(2.04504)
    assert parse_tgl(TGL.file_in(tmp_path / "ccdb").read_bytes()).velocity == pytest.approx(2.6)


def test_no_collisions_leave_no_clusters(tmp_path):
    write_sample(tmp_path, SimulationOptions(tpc=True, events=0, ctf=True))
    assert open_truth(tmp_path).tpc(0).labels.first.tolist() == [0]


def test_a_new_sample_leaves_no_file_that_does_not_fit_and_replaces_no_other(tmp_path):
    clusters, options = tmp_path / "tpc-native-clusters.root", {"events": 0, "noise": 0}
    write_sample(tmp_path, SimulationOptions(**options))
    assert open_truth(tmp_path).tpc(0) is None
    clusters.write_text("recorded data")
    write_sample(tmp_path, SimulationOptions(**options))
    with pytest.raises(UserError, match="is not part of a simulated sample"):
        write_sample(tmp_path, SimulationOptions(tpc=True, **options))
    clusters.unlink()
    write_sample(tmp_path, SimulationOptions(tpc=True, **options))
    write_sample(tmp_path, SimulationOptions(tpc=True, tpc_distortions=1, **options))
    with pytest.raises(UserError, match=r"CorrectionMap.* would not fit"):
        write_sample(tmp_path, SimulationOptions(tpc=True, **options))
    with pytest.raises(UserError, match=r"tpc-native-clusters\.root would not fit"):
        write_sample(tmp_path, SimulationOptions(**options))


@pytest.fixture(scope="module")
def busy_truth():
    return simulate(SimulationOptions(tpc=True, events=20)).truth


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("tpc_particle", lambda values: values + 10**6),
        ("tpc_first_leg", lambda values: values[1:]),
        ("tpc_tf", lambda values: -np.arange(len(values))),
        ("shared_cluster", lambda values: values + 10**6),
        ("shared_particle", lambda values: values.astype(float)),
        ("particle_tpc_pz", lambda values: values[:, None]),
    ],
)
def test_spoilt_truth_is_refused(tmp_path, busy_truth, name, spoil):
    np.savez(tmp_path / "truth.npz", **(busy_truth | {name: spoil(busy_truth[name])}))
    with pytest.raises(UserError, match=name.removesuffix("_tf")):
        open_truth(tmp_path).tpc(0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tpc": False, "tpc_distortions": 1}, "--tpc-distortions needs --tpc"),
        ({"tpc_clusters": 5}, "either --tpc"),
        ({"bz": 5, "current": 30_000}, "either --bz"),
        ({"current": 20_000}, "known only when it is off"),
        ({"current": float("nan")}, "known only when it is off"),
        ({"beam_type": "cosmics"}, "needs collisions"),
        ({"detector": load_detector("alice3")}, "needs an ITS of chips"),
        ({"tpc_distortions": float("nan")}, "distortions"),
        ({"tpc_drift_velocity": 25.8}, "drift velocity"),
        ({"tpc_dead": ("70",)}, "takes SECTORS:ROWS"),
        ({"tpc_dead": ("36:0",)}, "sectors must rise"),
        ({"tpc_dead": ("3:62-0",)}, "rows within 0-151"),
        ({"tpc_max_time_bin": 0}, "readout ends after 0"),
        ({"beam_type": "PbPb", "events": 1000}, "million TPC clusters"),
    ],
)
def test_impossible_options_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        SimulationOptions(**{"tpc": True} | options)
