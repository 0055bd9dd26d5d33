"""What the tracker makes of simulated collisions."""

import numpy as np
import pytest
from tpc_tracking import rows_of, scored, track, tracked

from o2flow.simulation.scoring import core_width
from o2flow.simulation.tpc_signals import ionisation
from o2flow.tpc.clusters import TIME_BITS
from o2flow.tpc.geometry import DRIFT_LENGTH, ROW_X, ROWS_PER_SECTOR, SECTORS_PER_SIDE, STEPS_PER_UNIT
from o2flow.tpc.tracking.drift import TIME_BIN_US, Drift
from o2flow.tpc.tracking.records import SIDE_A, SIDE_C
from o2flow.track.helix import Helices, curvature, direction, position, wrapped
from o2flow.track.state import HYPOTHESES

USUAL = {"events": 100, "current": -30_000}
# With the resolution of q/pT.
RUNS = {
    "-30 kA": (USUAL, 0.0085),
    "+30 kA, beam off the axis": (USUAL | {"current": 30_000, "beam_x": 0.7, "beam_y": -0.7, "seed": 2}, 0.0085),
    "12 kA": (USUAL | {"current": 12_000, "seed": 3}, 0.021),
    "uniform field, Pb-Pb": ({"events": 3, "beam_type": "PbPb", "frames": 2, "bz": -5, "seed": 4}, 0.0085),
    "no field": (USUAL | {"current": 0}, None),
}
WITH_FIELD = [name for name, (_, resolution) in RUNS.items() if resolution]


@pytest.fixture
def usual(backend):
    return tracked(backend, **USUAL)


def found_primaries(result, least_pt=0.0):
    """Their truth, and their best tracks."""
    particles, findings = result.sample.truth.particles, result.findings
    chosen = findings.findable & particles["primary"] & (findings.best >= 0) & (particles["pt"] > least_pt)
    return {name: values[chosen] for name, values in particles.items()}, np.asarray(result.tracks.table)[
        findings.best[chosen]
    ]


def true_rows(sample):
    """[particle, sector, row]: whether it has a cluster there on its first leg."""
    truth = sample.truth
    rows, is_counted = (
        rows_of(sample.clusters).repeat(np.diff(truth.labels.first)),
        truth.first_leg & (truth.particle >= 0),
    )
    has = np.zeros((len(truth.particles["pt"]), len(sample.clusters.counts)), bool)
    has[truth.particle[is_counted], rows[is_counted]] = True
    return has.reshape(len(has), -1, ROWS_PER_SECTOR)


def pulls_of(result):
    """Of the inner states, against the true helices from the first row, at the true times."""
    sample, (true, tracks) = result.sample, found_primaries(result, 0.3)
    inner, pt = tracks["inner"], np.hypot(true["tpc_px"], true["tpc_py"], dtype=float)
    phi, q2pt = np.arctan2(true["tpc_py"], true["tpc_px"], dtype=float), true["charge"] / pt
    start = Helices(
        true["tpc_x"], true["tpc_y"], true["tpc_z"], phi, true["tpc_pz"] / pt, curvature(q2pt, sample.field.central)
    )
    there = start.advanced(start.path_to_plane(inner["alpha"], inner["x"]))
    late = (tracks["time0"] - true["time"] / TIME_BIN_US) * sample.drift.cm_per_bin
    misses = {
        ("y", 0): inner["y"] - (there.y * np.cos(inner["alpha"]) - there.x * np.sin(inner["alpha"])),
        ("z", 2): inner["z"] - np.sign(there.z) * late - there.z,
        ("snp", 5): inner["snp"] - np.sin(there.phi - inner["alpha"]),
        ("tgl", 9): inner["tgl"] - there.tgl,
    } | ({("q2pt", 14): inner["q2pt"] - q2pt} if sample.field.central else {})
    return {name: (miss / np.sqrt(inner["cov"][:, place]))[np.isfinite(miss)] for (name, place), miss in misses.items()}


def assert_finds_well(score, secondary_efficiency=0.96):
    assert score.findable > 700
    assert score.efficiency > 0.99
    assert score.soft_efficiency > 0.95
    assert score.secondary_efficiency > secondary_efficiency
    assert score.attached > 0.975
    assert score.clone_rate < 0.015
    assert score.fake_rate < 0.02


@pytest.mark.parametrize("run", RUNS)
def test_particles_are_found_once_and_whole(backend, run):
    # Without a momentum, a decay's kink looks like scattering, so more muons stay on their pions' tracks.
    assert_finds_well(tracked(backend, **RUNS[run][0]).score, 0.96 if run in WITH_FIELD else 0.93)


@pytest.mark.parametrize("run", WITH_FIELD)
def test_momenta_are_right(backend, run):
    options, resolution = RUNS[run]
    score = tracked(backend, **options).score
    assert score.q2pt_resolution < resolution
    assert abs(score.q2pt_bias) < resolution / 4
    assert score.pull_widths["q/pT"] == pytest.approx(1, abs=0.15)


def test_errors_are_honest(backend):
    """Over all fields, a width is known to 2%."""
    runs = [pulls_of(tracked(backend, **RUNS[run][0])) for run in WITH_FIELD]
    for name in runs[0]:
        assert core_width(np.concatenate([run[name] for run in runs])) == pytest.approx(1, abs=0.15), name
        assert all(abs(np.median(run[name])) < 0.25 for run in runs), name


def test_without_a_field_errors_are_those_of_a_usual_momentum(backend):
    for name, pulls in pulls_of(tracked(backend, **RUNS["no field"][0])).items():
        assert core_width(pulls) == pytest.approx(1, abs=0.35), name


def test_the_chi2_fits_the_number_of_clusters(usual):
    _, tracks = found_primaries(usual, 0.3)
    assert np.median(tracks["chi2"] / (2 * tracks["clusters"] - 5)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("run", ["-30 kA", "no field"])
def test_the_tables_hold_together(backend, run):
    sample, tracks, *_ = tracked(backend, **RUNS[run][0])
    table = np.asarray(tracks.table)
    first, last = table["first_cluster"], table["first_cluster"] + table["clusters"] - 1
    sector, row = np.divmod(tracks.rows, ROWS_PER_SECTOR)

    np.testing.assert_array_equal(np.append(first, len(tracks.clusters)), np.append(0, last + 1))
    np.testing.assert_array_equal(tracks.rows, rows_of(sample.clusters)[tracks.clusters])
    assert len(np.unique(first.repeat(table["clusters"]).astype(np.int64) << 32 | tracks.clusters)) == len(
        tracks.clusters
    )
    times = sample.clusters.clusters["timeFlagsPacked"][tracks.clusters[first]] % 2**TIME_BITS
    assert (np.diff(times.astype(int) // STEPS_PER_UNIT) >= 0).all()
    sides = np.bitwise_or.reduceat(np.where(sector < SECTORS_PER_SIDE, SIDE_A, SIDE_C), first)
    np.testing.assert_array_equal(table["sides"], sides)
    for state, end in (table["inner"], first), (table["outer"], last):
        np.testing.assert_allclose(state["x"], ROW_X[row[end]], atol=1e-3)
        np.testing.assert_allclose(wrapped(state["alpha"] - (sector[end] + 0.5) * np.pi / 9), 0, atol=1e-5)
        covariance = np.zeros((len(state), 5, 5))
        covariance[:, *np.tril_indices(5)] = state["cov"]
        scale = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
        assert (np.linalg.eigvalsh(covariance / scale[:, None] / scale[..., None]) > 0).all()
        assert (np.abs(state["snp"]) < 1).all()


def test_the_outer_state_continues_the_inner_one(usual):
    _, tracks = found_primaries(usual, 1.0)
    inner, outer = tracks["inner"], tracks["outer"]
    start = Helices.of_states(inner, curvature(inner["q2pt"], usual.sample.field.central))
    end = start.advanced(start.path_to_plane(outer["alpha"], outer["x"]))
    x, y = position(outer)
    assert np.quantile(np.sqrt((end.x - x) ** 2 + (end.y - y) ** 2 + (end.z - outer["z"]) ** 2), 0.9) < 0.6
    assert np.quantile(np.abs(wrapped(end.phi - direction(outer))), 0.9) < 0.007


@pytest.mark.parametrize("run", ["-30 kA", "uniform field, Pb-Pb", "no field"])
def test_the_range_of_time_holds_the_collision_and_keeps_the_clusters_in_the_gas(backend, run):
    sample, tracks, findings, score = tracked(backend, **RUNS[run][0])
    table, is_found = np.asarray(tracks.table), findings.found >= 0
    earliest, latest = table["time0"] - table["time_earlier"], table["time0"] + table["time_later"]
    true = sample.truth.particles["time"][findings.found] / TIME_BIN_US
    times = (
        sample.clusters.clusters["timeFlagsPacked"][tracks.clusters] % 2**TIME_BITS / STEPS_PER_UNIT
        - sample.drift.offset
    )
    slack = 6  # bins: the clusters' errors, with room

    assert (earliest <= table["time0"]).all()
    assert (table["time0"] <= latest).all()
    assert np.mean(((earliest <= true) & (true <= latest))[is_found]) > 0.995
    assert (latest < np.minimum.reduceat(times, table["first_cluster"]) + slack).all()
    assert (
        earliest > np.maximum.reduceat(times, table["first_cluster"]) - DRIFT_LENGTH / sample.drift.cm_per_bin - slack
    ).all()
    assert score.time_resolution < 15  # The collisions' z spreads by 11.7 bins.


def test_a_track_across_the_central_electrode_fixes_its_time(backend):
    misses, ranges = [], []
    for options, _ in RUNS.values():
        sample, tracks, findings, _ = tracked(backend, **options)
        by_side = true_rows(sample).reshape(len(findings.best), 2, -1).sum(axis=2)
        crossers = np.flatnonzero(findings.findable & (by_side.min(axis=1) >= 15))
        best = np.asarray(tracks.table)[findings.best[crossers]]
        late = best["time0"] - sample.truth.particles["time"][crossers] / TIME_BIN_US
        misses += np.where(best["sides"] == SIDE_A | SIDE_C, np.abs(late), np.inf).tolist()
        ranges += (best["time_earlier"] + best["time_later"]).tolist()
    assert len(misses) > 30
    assert np.quantile(misses, 0.9, method="lower") < 0.5
    assert np.quantile(ranges, 0.9, method="lower") < 6


@pytest.mark.parametrize("run", ["-30 kA", "12 kA", "no field"])
def test_a_track_is_followed_into_the_next_sector(backend, run):
    sample, _, findings, _ = tracked(backend, **RUNS[run][0])
    by_sector = true_rows(sample).sum(axis=2).reshape(len(findings.best), 2, -1).sum(axis=1)
    crossers = findings.findable & ((by_sector >= 10).sum(axis=1) > 1)
    assert crossers.sum() > 10
    assert findings.attached[crossers].mean() > 0.95
    assert np.mean(findings.times_found[crossers] == 1) > 0.95


def test_the_legs_of_a_looper_make_one_track(usual):
    truth, findings, table = usual.sample.truth, usual.findings, usual.tracks.table
    later = np.bincount(truth.particle[~truth.first_leg & (truth.particle >= 0)], minlength=len(findings.best))
    loopers = (later > 60) & (findings.best >= 0) & truth.particles["primary"]
    stiff = findings.best[(truth.particles["pt"] > 0.4) & (findings.best >= 0)]

    assert loopers.sum() > 25
    assert np.mean(table["legs"][findings.best[loopers]] > 1) > 0.9
    # A leg that returns through the ITS has lost too much momentum to be linked.
    assert table["clusters"][findings.is_good & (findings.found < 0)].sum() < 0.35 * later.sum()
    assert np.mean(table["legs"][stiff] == 1) > 0.995


def test_the_ionisation_follows_bethe_and_bloch_and_chooses_the_mass(usual):
    true, tracks = found_primaries(usual)
    momentum = np.sqrt(sum(true[f"tpc_p{axis}"].astype(float) ** 2 for axis in "xyz"))
    for name, pdg in ("pion", 211), ("kaon", 321), ("proton", 2212):
        own = (np.abs(true["pdg"]) == pdg) & (momentum > 0.3)
        ratios = tracks["dedx"]["total"][own] / (50 * ionisation(momentum[own] / HYPOTHESES[name].mass))[:, None]
        assert np.nanmedian(np.where(ratios > 0, ratios, np.nan), axis=0) == pytest.approx(1, abs=0.06), name
        slow = own & (momentum < 0.5 + 0.3 * (name == "proton"))
        assert np.mean(tracks["hypothesis"][slow] == list(HYPOTHESES).index(name)) > 0.85, name
    assert usual.score.dedx_resolution < 0.06


@pytest.mark.parametrize(
    "dead",
    [("0-35:20-27", "0-35:90", "0-35:120-124"), ("2-7:63-96", "10:0-62", "20-22:97-126", "30:127-151")],
    ids=["rows", "chambers"],
)
def test_what_is_dead_costs_only_its_clusters(backend, usual, dead):
    result = tracked(backend, **USUAL, tpc_dead=dead)
    assert_finds_well(result.score)
    assert result.score.attached > usual.score.attached - 0.005
    assert result.score.pull_widths["q/pT"] == pytest.approx(1, abs=0.15)
    ionisations = [np.median(found_primaries(each, 0.3)[1]["dedx"]["total"][:, -1]) for each in (result, usual)]
    assert ionisations[0] == pytest.approx(ionisations[1], rel=0.02)


def test_the_map_undoes_distortions_of_3_cm(backend, usual):
    result = tracked(backend, **USUAL, tpc_distortions=3)
    without = scored(backend, result.sample._replace(correction=None)).score

    assert_finds_well(result.score)
    assert result.score.efficiency > usual.score.efficiency - 0.01
    assert result.score.q2pt_resolution < 1.1 * usual.score.q2pt_resolution
    assert result.score.dedx_resolution < 0.06
    assert without.q2pt_resolution > 3 * usual.score.q2pt_resolution


def test_a_wrong_drift_velocity_only_scales_the_slopes(backend, usual):
    result = scored(backend, usual.sample._replace(drift=Drift(0.98 * usual.sample.drift.velocity)))
    true, tracks = found_primaries(result, 0.5)

    assert_finds_well(result.score)
    assert result.score.q2pt_resolution < 1.1 * usual.score.q2pt_resolution
    ratios = tracks["inner"]["tgl"] * np.hypot(true["tpc_px"], true["tpc_py"]) / true["tpc_pz"]
    assert np.median(ratios) == pytest.approx(0.98, abs=0.002)


def test_the_tuning_is_obeyed(backend, usual):
    plain = usual.tracks.table
    long = track(backend, usual.sample, min_clusters=100).table
    stiff = track(backend, usual.sample, min_pt=0.5).table
    protons = track(backend, usual.sample, particle="proton").table

    assert long["clusters"].min() >= 100
    assert len(long) == pytest.approx(np.sum(plain["clusters"] >= 100), rel=0.02)
    assert np.abs(stiff["inner"]["q2pt"]).max() <= 2
    assert len(stiff) == pytest.approx(np.sum(np.abs(plain["inner"]["q2pt"]) <= 2), rel=0.02)
    assert set(protons["hypothesis"]) == {list(HYPOTHESES).index("proton")}
