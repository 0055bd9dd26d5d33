"""Each kind of truth, and the MC tables that follow from it."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from its_runs import run, simulated
from kinematics_files import write_as_o2, write_context, write_kinematics

from o2flow.barrel.aod.mc import ParticleFlag, majority, mc_tables
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.errors import UserError
from o2flow.io.labels import FAKE_FLAG, NOISE, make_labels, split_labels
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.labels import label_tracks
from o2flow.simulation import o2_kinematics
from o2flow.simulation.ancestry import FINAL_STATE, Ancestry
from o2flow.simulation.o2_kinematics import read_events
from o2flow.simulation.pdg import charges, masses
from o2flow.simulation.scoring import score_tallies, score_tracks, tally_tracks
from o2flow.simulation.truth import columns_of, write_truth
from o2flow.simulation.truth_files import open_truth

EVENTS, START = 40, 32 * 3564  # The second timeframe is the one under test.
SIGNAL = np.uint64(1 << 50)


@pytest.fixture(scope="module")
def sample():
    return simulated(timeframes=2, events=EVENTS, seed=8)


@pytest.fixture(scope="module")
def entry(sample):
    timeframe = sample.timeframes[1]
    result, _ = run(sample, {}, timeframe.clusters)
    return TrackEntry(1, 32, 0, result, label_tracks(result.track_clusters, timeframe.labels)[0])


@pytest.fixture
def source_of(tmp_path):
    def source_of(truth, is_own=True):
        write_truth(tmp_path / "truth.npz", truth) if is_own else np.savez(tmp_path / "truth.npz", **truth)
        return open_truth(tmp_path)

    return source_of


def score_of(comparison):
    return astuple(score_tallies([tally_tracks(comparison.truth, [comparison[1:]])]))


def check_tracks(generated, entry):
    """Each good track has its particle's momentum."""
    particles, is_good = generated.particles[generated.track_particles], generated.track_labels < FAKE_FLAG
    ratios = np.hypot(particles["px"], particles["py"]) * np.abs(entry.reconstruction.tracks["inner"]["q2pt"])
    assert is_good.sum() > 500
    assert np.mean(np.abs(ratios[is_good] - 1) < 0.25) > 0.97


def test_the_simulator_s_decays_conserve_momentum_and_have_their_rates():
    truth = simulated(beam_type="PbPb", events=6, seed=21).truth
    rows = {name: np.append(values, truth[f"particle_{name}"]) for name, values in columns_of(truth, "unseen").items()}
    pdg, mother, pt, phi = rows["pdg"], rows["mother"], rows["pt"].astype(float), rows["phi"]
    momenta = np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * rows["tgl"]], axis=1)
    four = np.column_stack([momenta, np.hypot(np.linalg.norm(momenta, axis=1), masses(pdg))])
    sums, is_daughter = np.zeros_like(four), mother >= 0
    np.add.at(sums, mother[is_daughter], four[is_daughter])
    decays = np.bincount(mother[is_daughter], minlength=len(pdg)) == 2

    assert sums[decays] == pytest.approx(four[decays], rel=1e-3, abs=2e-3)
    assert (rows["primary"] == ~is_daughter).all()
    assert (charges(pdg) == rows["charge"]).all()
    assert (rows["event"][mother[is_daughter]] == rows["event"][is_daughter]).all()
    assert set(
        pdg[mother[np.abs(pdg) == 2212]][is_daughter[np.abs(pdg) == 2212]]
        * np.sign(pdg[is_daughter & (np.abs(pdg) == 2212)])
    ) == {3122}
    assert decays[pdg == 22].all()
    flight = np.hypot(rows["x"] - rows["x"][mother], rows["y"] - rows["y"][mother])
    for kind, per_primary, ratio, length in (310, 0.058, 0.692, 2.684), (3122, 0.023, 0.641, 7.89):
        parents, daughters = np.abs(pdg) == kind, is_daughter & (np.abs(pdg[mother]) == kind)
        assert parents.sum() / (rows["primary"] & (rows["charge"] != 0)).sum() == pytest.approx(per_primary, rel=0.2)
        assert decays[parents].mean() == pytest.approx(ratio, abs=0.08)
        assert (flight * masses(pdg[mother]) / pt[mother])[daughters].mean() == pytest.approx(length, rel=0.2)
    assert (truth["event_time"] / BC_MICROSECONDS / 594 + 1e-9).astype(int).tolist() == truth["event_rof"].tolist()


def test_a_timeframe_of_a_sample_has_its_collisions_and_families(sample, entry, source_of):
    source, own = source_of(sample.truth), sample.timeframes[1].truth
    generated = source.generated(entry)
    collisions, particles = generated.collisions, generated.particles

    by_time = np.argsort(own["event_time"], kind="stable")
    assert (collisions["z"] == own["event_z"][by_time]).all()
    assert (collisions["bc"] - START) * BC_MICROSECONDS == pytest.approx(own["event_time"][by_time])
    assert len(particles) == len(own["particle_pt"]) + len(own["unseen_pt"])
    assert (np.diff(particles["collision"]) >= 0).all()
    check_tracks(generated, entry)
    primaries = particles[particles["flags"] == ParticleFlag.PHYSICAL_PRIMARY | ParticleFlag.OF_BACKGROUND]
    assert (primaries["z"] == collisions["z"][primaries["collision"]]).all()
    assert (primaries["status"] == FINAL_STATE).all()
    parents = np.flatnonzero(particles["daughters"][:, 0] >= 0)
    pairs = particles[particles["daughters"][parents]]
    assert len(parents) > 50
    assert len(primaries) + pairs.size == len(particles)
    assert (np.diff(particles["daughters"][parents]) == 1).all()
    assert (pairs["mothers"][..., 0] == parents[:, None]).all()
    assert (pairs["status"] == np.where(particles["pdg"][parents] == 22, 5, 4)[:, None]).all()
    assert (pairs["time"] > 0).all()

    unlabelled = source.generated(replace(entry, labels=None, tf_counter=3))  # as a loop counts on
    assert np.mean(unlabelled.track_particles == generated.track_particles) > 0.995
    everything = np.arange(len(entry.labels))
    masks = mc_tables(unlabelled, collisions["bc"], everything, everything * 0, 1)["O2mctracklabel"]["fMcMask"]
    made_by = own["cluster_particle"][used := entry.reconstruction.track_clusters]
    others = np.where(used >= 0, made_by != np.median(made_by, axis=1)[:, None], False) @ (1 << np.arange(7))
    is_clear = (used >= 0).all(axis=1) & (np.bitwise_count(others) < 4)
    assert np.count_nonzero(masks[is_clear]) > 0
    assert (masks == np.where(others, others | 1 << 15, 0))[is_clear].all()
    with pytest.raises(UserError, match="particles that timeframe 0 of"):
        source.generated(replace(entry, tf_counter=0))


def test_a_truth_without_mothers_and_times_gives_tables_and_one_without_directions_none(sample, entry, source_of):
    later = ("unseen_", "particle_mother", "event_time")
    earlier = {name: values for name, values in sample.truth.items() if not name.startswith(later)}
    generated = source_of(earlier).generated(entry)

    check_tracks(generated, entry)
    assert (generated.collisions["bc"] == START + 198 * earlier["event_rof"][EVENTS:].astype(int)).all()
    assert (generated.particles["mothers"] == -1).all()
    del earlier["particle_phi"]
    assert not source_of(earlier).has_kinematics
    with pytest.raises(UserError, match="no directions"):
        source_of(earlier).generated(entry)


def test_every_kind_of_truth_gives_the_same_score(sample, entry, source_of, tmp_path):
    own, timeframe = source_of(sample.truth), sample.timeframes[1]
    truth, _, _ = comparison = own.compare(entry)
    expected = score_of(comparison)
    assert expected == pytest.approx(
        astuple(score_tallies([tally_tracks(sample.truth, [comparison[1:]])])), nan_ok=True
    )
    assert score_tracks(sample.truth, []).timeframes == 0

    pt, phi = truth["particle_pt"], truth["particle_phi"]
    momenta = {"x": pt * np.cos(phi), "y": pt * np.sin(phi), "z": pt * truth["particle_tgl"]}
    of_barrel = truth | {f"particle_p{axis}": values for axis, values in momenta.items()}
    of_barrel |= {f"collision_{name}": values for name, values in columns_of(truth, "event").items()}
    of_barrel |= {"its_particle": truth["cluster_particle"], "its_layer": truth["cluster_layer"].view("u1")}
    of_barrel |= {"particle_collision": truth["particle_event"], "particle_from_decay": ~truth["particle_primary"]}
    barrel = source_of(of_barrel, is_own=False)
    assert score_of(barrel.compare(entry))[:-1] == pytest.approx(expected[:-1], abs=2, rel=0.01, nan_ok=True)
    assert score_of(barrel.compare(entry))[4:-1] == pytest.approx(expected[4:-1], abs=0.01, nan_ok=True)
    check_tracks(barrel.generated(entry), entry)

    # As O2 would have stored it, behind two events of an earlier timeframe.
    path, first_row = tmp_path / "o2sim_Kine.root", len(sample.timeframes[0].truth["particle_pt"])
    labels = write_as_o2(path, truth, timeframe.labels, first_row, first_event=2)
    entry = replace(entry, labels=label_tracks(entry.reconstruction.track_clusters, labels)[0])
    crossings = START + np.rint(truth["event_time"] / BC_MICROSECONDS).astype(int)
    for has_context in False, True:
        if has_context:
            uses = [(bc, 0, [(0, event)]) for event, bc in enumerate([5, 9, *crossings])]
            write_context(tmp_path / "collisioncontext.root", ["/elsewhere/o2sim"], uses)
        source = open_truth(path)
        theirs = source.compare(entry, timeframe.clusters, labels)
        kinds = [np.append(each["particle_pdg"], 0)[each["cluster_particle"]] for each in (truth, theirs.truth)]
        assert np.mean(kinds[0] == kinds[1]) > 0.995
        assert score_of(theirs)[4:] == pytest.approx(expected[4:], abs=0.01, nan_ok=True)
        assert ("event_time" in theirs.truth) == has_context
        check_tracks(generated := source.generated(entry), entry)
    assert generated.collisions["bc"].tolist() == sorted(crossings)
    with pytest.raises(UserError, match="needs the clusters and their MC labels"):
        source.compare(entry)


# PDG code, HepMC status, process, mother, first daughter; whether it is a physical primary; whether thinning keeps it.
FAMILY = [
    (2212, 4, 0, -1, -1, False, True),
    (113, 2, 0, 0, -1, False, True),
    (211, 1, 0, 1, -1, True, True),
    (130, 2, 0, 0, -1, True, True),
    (211, 1, 0, 3, -1, False, True),  # of the K0L's decay in the generator
    (22, 1, 0, 0, 6, False, True),  # a copy in the shower
    (22, 1, 0, 5, -1, True, True),
    (111, 1, 0, 0, -1, False, True),
    (22, -1, 4, 7, -1, True, True),
    (11, -1, 5, 8, -1, False, True),
    (22, -1, 8, 9, -1, False, False),
    (11, -1, 5, 10, -1, False, False),
    (310, 1, 0, 0, -1, True, True),
    (-211, -1, 4, 12, -1, False, True),
    (13, -1, 4, 13, -1, False, True),
    (521, 1, 0, 0, -1, False, True),
    (-421, -1, 4, 15, -1, False, True),
    (321, -1, 4, 16, -1, True, True),
    (411, -1, 13, 2, -1, False, False),
    (321, -1, 4, 18, -1, False, False),  # charm from the material
    (-1000010020, 1, 0, 0, -1, True, True),
]


@pytest.mark.parametrize("encoding", [0, FINAL_STATE - 1 | 91 << 9])
def test_physical_primaries_and_thinning_follow_alice_s_definitions(tmp_path, encoding, monkeypatch):
    monkeypatch.setattr(o2_kinematics, "_BYTES_PER_READ", 100)
    pdg, status, process, mother, daughter, is_primary, is_kept = map(np.array, zip(*FAMILY, strict=True))
    members = {"mPdgCode": pdg, "mStatusCode": np.where(process, -1, status | encoding), "mProp": process << 1 | -127}
    members |= {"mMotherTrackId": mother, "mFirstDaughterTrackId": daughter, "mStartVertexMomentumZ": pdg * 0 + 0.3}
    path = write_kinematics(tmp_path / "a_Kine.root", [len(pdg)] * 5, {n: np.tile(v, 5) for n, v in members.items()})

    _, particles, labels = read_events(path, 1, np.array([0, 1, 2, 4]), None)
    assert particles["flags"].tolist() == 4 * (4 * is_primary + (process > 0)).tolist()
    assert particles["status"].tolist() == 4 * np.where(process, process, status | encoding).tolist()
    assert particles["e"][[2, 6, -1]] == pytest.approx(np.hypot(0.3, [0.13957, 0, 1.8756]), abs=1e-3)
    assert labels[-1] == make_labels(len(pdg) - 1, 4) | SIGNAL

    _, particles, labels = read_events(path, 0, np.array([3, 4]), make_labels([19], 4))
    track, event, _ = split_labels(labels)
    assert track[event == 3].tolist() == np.flatnonzero(is_kept).tolist()
    assert set(track[event == 4]) - set(track[event == 3]) == {18, 19}
    assert track[event == 4][particles["mothers"][event == 4, 0]][1:].tolist() == mother[track[event == 4]][1:].tolist()


@given(st.integers(1, 9).flatmap(lambda n: st.lists(st.tuples(*[st.integers(-1, n - 1)] * 4), min_size=n, max_size=n)))
def test_thinning_keeps_the_mothers_of_wanted_particles_even_in_a_circle(links):
    links, rows = np.array(links), np.arange(len(links))
    kept = Ancestry(rows + 411, rows * 0, rows % 3 + 3, links).worth_keeping(rows == 0)

    assert kept[0]
    assert np.append(kept, True)[links[0]].all()


def test_signals_join_their_background_which_may_be_used_again(tmp_path, entry):
    infos = [{"weight": ("f", 2.5), "generator_id": ("i", 3), "subgenerator_id": ("i", 30), "eventPsi": ("d", 1.0)}]
    infos += [{"weight_1": ("f", 9), "eventPsi": ("i", 7)}]
    mothers = {"mMotherTrackId": [-1, 0, 0, -1, 0], "mFirstDaughterTrackId": [1, -1, -1, -1, -1]}
    mothers |= {"mSecondMotherTrackId": [-1, -1, 1, -1, 99], "mStartVertexMomentumX": [1 / 3] * 5}
    write_kinematics(tmp_path / "bkg_Kine.root", [3, 2], mothers, [[0, 0], [0, 0], [1, 2]], infos)
    write_kinematics(tmp_path / "sgn_Kine.root", [1, 1], {"mPdgCode": [421, 431]}, is_old=True)
    uses = [(START + 2000, 0.25, [(1, 1), (0, 0)]), (START + 9, 0, [(0, 0), (1, 0)]), (START + 500, 0, [(0, 1)])]
    write_context(tmp_path / "collisioncontext.root", ["bkg", "sgn"], [*uses, (2 * START, 0, [(0, 1)])])
    frames = entry.reconstruction.tracks["frame"]
    labels = np.full(len(frames), NOISE)
    labels[[0, 1, -2, -1]] = make_labels([2, 0, 0, 2], [0, 0, 1, 0]) | np.array([0, SIGNAL, SIGNAL, FAKE_FLAG], "u8")

    generated = open_truth(tmp_path / "sgn_Kine.root").generated(replace(entry, labels=labels))
    bcs, order = START + np.array([0, 9, 300, 500, 2000], "u8"), np.array([0, 1, 2, len(labels) - 2, len(labels) - 1])
    tables = mc_tables(generated, bcs, order, np.array([1, 1, 1, 0, -1]), 3)

    collisions, particles, tracks, vertices = (
        {n: np.asarray(v[1] if isinstance(v, tuple) else v).tolist() for n, v in each.items()}
        for each in tables.values()
    )
    assert (collisions["fIndexBCs"], collisions["fPosZ"], collisions["fT"]) == ([1, 3, 4], [1, 2, 1], [0, 0, 0.25])
    assert (collisions["fWeight"], collisions["fEventPlaneAngle"]) == ([2.5, 1, 2.5], [1, 0.5, 1])
    assert (collisions["fGeneratorsID"], collisions["fImpactParameter"]) == ([-2045, 0, -2045], [0, 1, 0])
    assert particles["fIndexMcCollisions"] == [0, 0, 0, 0, 1, 1, 2, 2, 2, 2]
    assert (particles["fPdgCode"][3::6], particles["fFlags"][:4]) == ([421, 431], [6, 6, 6, 0])
    assert tables["O2mcparticle_001"]["fIndexArray_Mothers"][0].tolist() == [0, 1, 2, 0, 0, 1, 0, 1, 2, 0]
    assert particles["fIndexArray_Mothers"] == [0, 0, 1, 4, 6, 6, 7]
    assert particles["fIndexSlice_Daughters"][::3] == [[1, 1], [-1, -1], [7, 7], [-1, -1]]
    assert np.float32(particles["fPx"][0]).view("u4") == 0x3EAAAAA0
    assert tracks == {"fIndexMcParticles": [2, 3, -1, 9, 8], "fMcMask": [0, 0, 0xC000, 0, 0x8000]}
    assert vertices == {"fIndexMcCollisions": [2, 0, -1], "fMcMask": [0, 0, 0]}


def test_kinematics_that_do_not_fit_are_refused(tmp_path, entry):
    def generated(track, event, path=tmp_path, source=0):
        labels = make_labels(np.full(len(entry.labels), track), event) | np.uint64(source << 50)
        return open_truth(path).generated(replace(entry, labels=labels))

    def refuses(cause, *label):
        with pytest.raises(UserError, match=cause):
            generated(*label)

    refuses("has no truth", 0, 0)
    path = write_kinematics(tmp_path / "o2sim_Kine.root", [2, 0], {})
    assert len(generated(1, 0).particles) == 2
    assert len(generated(0, 0, path, 99).collisions) == 0  # QED
    refuses("name particles that .* lacks", 2, 0)
    refuses("event 2 is asked for, and it has only 2", 0, 2)
    refuses("several sources, which takes collisioncontext.root", 0, 0, path, 1)
    with pytest.raises(UserError, match="no MC labels"):
        open_truth(path).generated(replace(entry, labels=None))
    context = write_context(tmp_path / "collisioncontext.root", ["o2sim"], [(START, 0, [(0, 0)])])
    refuses("name events that .*collisioncontext.root lacks", 0, 1)
    write_context(context, ["o2sim"], [(START, 0, [(1, 0)])])
    refuses("names the source 1", 0, 0)
    write_context(context, ["other"], [(START, 0, [(0, 0)])])
    refuses("belongs to .*other_Kine.root, and not to", 0, 0, path)
    refuses("other_Kine.root: No such file", 0, 0)


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3))))
def test_the_majority_is_the_commonest_choice(ballots):
    voters, choices = np.array(ballots, np.int32).reshape(-1, 2).T
    counted = [choices[(voters == voter) & (choices >= 0)] for voter in range(4)]

    assert majority(voters, choices, 4).tolist() == [np.bincount(own).argmax() if len(own) else -1 for own in counted]
