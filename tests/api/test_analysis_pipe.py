"""From clusters to collisions: reconstruct, read_aod, the vertex files, find_collisions and propagate."""

import pickle
import runpy
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import o2flow
from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.writer import AodWriter
from o2flow.simulation.sample import SimulationOptions, write_sample

BZ, K0S, K0S_MASS = 5.0, 310, 0.49761


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    write_sample(folder, SimulationOptions(timeframes=2, events=150, bz=BZ, beam_x=0.3, beam_y=-0.2))
    options = ["--write", "its-tracks,vertices"]
    return folder, o2flow.reconstruct(folder, output_dir=folder, device="cpu", options=options)


def flat(array):
    return ak.to_numpy(ak.flatten(array, axis=None))


def assert_close(one, other, names, **tolerance):
    for name in names.split():
        np.testing.assert_allclose(flat(one[name]), flat(other[name]), **tolerance, err_msg=name)


def as_of_o2(folder, target, change=lambda tables: None):
    """Without our own trees and the truth, by another writer."""
    with AodFile(folder / "AO2D.root") as file, uproot.recreate(target) as out:
        for frame in file.frames:
            names = [name for name in file.tables(frame) if name.startswith(("O2bc", "O2coll", "O2track", "O2v0"))]
            tables = {file.tables(frame)[name]: file.read(frame, name) for name in names}
            change(tables)
            for name, columns in tables.items():
                out.mktree(f"{frame}/{name}", {key: each.dtype for key, each in columns.items()}).extend(columns)
    return target


def test_collisions_have_their_own_tracks_and_truth(run):
    _, collisions = run
    tracks = collisions.tracks[collisions.tracks.is_contributor & ~collisions.tracks.mc_fake]
    born = tracks.mc

    assert 250 < len(collisions) <= 305
    assert collisions.tf_counter.tolist() == sorted(collisions.tf_counter.tolist())
    assert set(collisions.tf_counter.tolist()) == {0, 1}
    assert ak.all(collisions.tracks.collision == collisions.index)
    assert ak.mean(abs(collisions.z - collisions.mc.z) < 4 * collisions.sigma_z) > 0.97
    assert ak.mean(born.mc_collision == collisions.mc_index) > 0.97
    assert ak.mean(born.charge == tracks.charge) > 0.995
    assert ak.mean(born.deltaR(tracks) < 0.03) > 0.95
    assert np.median(flat(tracks.pt / born.pt)) == pytest.approx(1, abs=0.01)
    assert np.median(abs(flat(tracks.dca_xy / tracks.sigma_dca_xy))) == pytest.approx(0.6745, abs=0.07)
    assert ak.all(ak.sum(tracks.cluster_sizes > 0, axis=-1) == tracks.n_clusters)
    np.testing.assert_allclose(ak.sum(tracks, axis=-1).pz, ak.sum(tracks.pt * np.sinh(tracks.eta), axis=1), atol=1e-3)


def test_v0s_have_their_daughters_and_their_mother(run):
    v0s = ak.flatten(run[1].v0s)
    k0s = v0s[ak.fill_none(v0s.mc.pdg == K0S, False)]
    pair = k0s.positive_momentum.to_Vector4D(mass=0.13957) + k0s.negative_momentum.to_Vector4D(mass=0.13957)

    assert len(k0s) > 40
    assert ak.all(v0s.positive.charge == 1)
    assert ak.all(v0s.negative.charge == -1)
    assert ak.all(k0s.positive.mc.mother_pdg == K0S)
    assert np.median(k0s.mass_k0s) == pytest.approx(K0S_MASS, abs=0.005)
    assert np.median(abs(pair.mass - k0s.mass_k0s)) < 1e-4
    assert np.median(flat((k0s.position - k0s.positive.mc.position).mag)) < 0.1


def test_v0s_say_which_hypotheses_they_pass(run):
    stored = uproot.open(run[0] / "o2_secondary_vertex.root")["o2sim"].arrays(["V0_hypotheses", "V0_fittedAs"])

    for v0s in run[1].v0s, o2flow.read_v0s(run[0]).v0s:
        bits = 1 * v0s.may_be_photon + 2 * v0s.may_be_k0s + 4 * v0s.may_be_lambda + 8 * v0s.may_be_antilambda
        assert flat(bits).tolist() == flat(stored.V0_hypotheses).tolist()
        assert flat(v0s.fitted_as).tolist() == flat(stored.V0_fittedAs).tolist()
    assert len(set(flat(bits))) > 3


def test_results_can_be_pickled(run):
    for array in run[1][:5], o2flow.read_tracks(run[0], timeframes=slice(1)):
        pairs = array.tracks + array.tracks
        copy, copied_pairs = pickle.loads(pickle.dumps((array, pairs)))

        assert copy.tracks.px.tolist() == array.tracks.px.tolist()
        assert copied_pairs.mass.tolist() == pairs.mass.tolist()


def test_a_choice_of_no_timeframe_has_the_files_fields(run):
    for read in o2flow.read_aod, o2flow.read_tracks:
        none = read(run[0], timeframes=slice(7, 9))

        assert len(none) == 0
        assert "mc_fake" in none.tracks.fields


def test_no_track_is_lost_and_indices_count_through_files(run, tmp_path):
    folder, collisions = run
    twice = [folder, shutil.copy(folder / "AO2D.root", tmp_path)]

    tracks, both, parts = (
        o2flow.read_aod(twice, table="tracks"),
        o2flow.read_aod(twice),
        list(o2flow.iterate_aod(twice)),
    )

    alone = tracks[tracks.collision < 0]
    assert len(tracks) == 2 * ak.count(o2flow.read_tracks(folder).tracks.pt)
    assert len(alone) == both.attrs["tracks_without_collision"] == len(tracks) - ak.count(both.tracks.pt) > 0
    assert sum(part.attrs["tracks_without_collision"] for part in parts) == len(alone)
    assert np.isnan(flat(alone.dca_z)).all()
    assert tracks.pt[ak.flatten(both.v0s.negative_index)].tolist() == flat(collisions.v0s.negative.pt).tolist() * 2
    assert both.mc.particles.pdg.tolist() == collisions.mc.particles.pdg.tolist() * 2
    assert [each for part in parts for each in part.v0s.mc.pdg.tolist()] == both.v0s.mc.pdg.tolist()
    assert o2flow.read_aod(twice, timeframes=slice(1, 3)).z.tolist() == [*parts[1].z, *parts[2].z]


def test_all_files_and_calls_agree(run, device):
    folder, collisions = run
    timeframes, vertices, v0s = o2flow.read_tracks(folder), o2flow.read_vertices(folder), o2flow.read_v0s(folder)

    found = o2flow.find_collisions(timeframes, folder / "ccdb", device=device)

    assert_close(vertices.vertices, timeframes.vertices, "x y z cov time contributors", rtol=0)
    assert_close(vertices.tracks, timeframes.tracks, "vertex phi dca_xy dca_z sigma_dca_z is_ambiguous", rtol=0)
    assert_close(found, vertices.vertices, "x y z", rtol=0)
    assert_close(found, collisions, "bc tf_counter contributors", rtol=0)
    assert_close(found, collisions, "time_after_bc", atol=1e-4)
    assert_close(found.tracks, collisions.tracks, "row pt eta phi dca_xy sigma_dca_xy is_contributor", rtol=0)
    for other in found.v0s, v0s.v0s:
        assert_close(other, collisions.v0s, "mass_k0s mass_lambda mass_antilambda mass_photon pt phi", rtol=0)
    assert (
        flat(timeframes.tracks.mc_track[v0s.v0s.positive_index]).tolist() == flat(found.v0s.positive.mc_track).tolist()
    )
    errors = flat(found.tracks.state.cov).reshape(-1, 15)
    scale = np.sqrt(np.prod(errors[:, [0, 2, 5, 9, 14]][:, np.tril_indices(5)], axis=1))
    assert abs((flat(collisions.tracks.state.cov).reshape(-1, 15) - errors) / scale).max() < 1.01 / 128


def test_vertices_are_found_in_a_selection_of_tracks(run):
    timeframe = o2flow.read_tracks(run[0])[1]
    chosen = timeframe.tracks[timeframe.tracks.n_clusters == 7][::-1]

    found = o2flow.find_collisions(timeframe, tracks=chosen, keys={"pvertexer.minTracksPerVtx": 8})

    assert 50 < len(found) < len(timeframe.vertices)
    assert ak.min(found.contributors) >= 8
    assert flat(found.tracks.chi2).tolist() == chosen.chi2[flat(found.tracks.row)].tolist()
    assert len(o2flow.find_collisions(timeframe, tracks=chosen[:0])) == 0


def test_a_file_of_o2_is_fitted_to_the_same_physics(run, tmp_path, device):
    folder, ours = run

    theirs = o2flow.read_aod(as_of_o2(folder, tmp_path / "AO2D.root"), bz={0: BZ, 300_000: BZ}, device=device)

    free = ~ours.tracks.is_contributor & (ours.tracks.n_clusters == 7)  # Ours refer to a vertex without themselves.
    assert_close(theirs, ours, "x y z cov bc", rtol=0)
    assert ak.all(theirs.tracks.is_contributor == ours.tracks.is_contributor)
    assert ak.all(theirs.tracks.extra.fTPCSignal == -999)
    for name, within in ("pt", 1e-3), ("phi", 1e-4), ("eta", 1e-4), ("dca_xy", 3e-4), ("sigma_dca_z", 1e-3):
        assert np.median(abs(flat((theirs.tracks[name] - ours.tracks[name])[free]))) < within, name
    assert np.nanmedian(abs(flat(theirs.v0s.mass_k0s - ours.v0s.mass_k0s))) < 5e-4


def test_bad_files_and_arguments_are_refused(run, tmp_path):
    folder, _ = run

    def spoilt(name, table, branch, change):
        return as_of_o2(folder, tmp_path / name, lambda all: all[table].update({branch: change(all[table][branch])}))

    plain = as_of_o2(folder, tmp_path / "plain.root")
    wild = spoilt("wild.root", "O2v0_002", "fIndexTracks_Neg", lambda rows: rows + 10**6)
    timeframe, tracker = o2flow.read_tracks(folder, timeframes=slice(1))[0], o2flow.ItsTracker(folder / "ccdb")
    kaons, masked = ak.with_field(timeframe.tracks, 0.4937, "mass"), ak.mask(timeframe.tracks, timeframe.tracks.pt > 1)
    for call, cause in [
        (lambda: o2flow.find_collisions(None), "must be what read_tracks"),
        (lambda: o2flow.find_collisions(timeframe, tracks=kaons), "with the mass of a pion"),
        (lambda: o2flow.find_collisions(timeframe, tracks=masked), "drop_none"),
        (lambda: o2flow.find_collisions(timeframe, keys="pvertexer.minTracksPerVtx=3"), "keys must be a dict"),
        (lambda: tracker.track(o2flow.read_its_clusters(folder)), "of one timeframe.* not a generator"),
        (lambda: o2flow.reconstruct(folder, output_dir=folder, options=["--aod-writer-resfile=new"]), "must not have"),
        (lambda: o2flow.read_tracks([folder, folder / "o2_primary_vertex.root"]), "vertex.root has primary vertices"),
        (lambda: o2flow.read_aod(plain), "does not store the field .* give bz"),
        (lambda: o2flow.read_aod(plain, bz=np.nan), "bz must be from"),
        (lambda: o2flow.read_aod(plain, bz=BZ, table="mc_particles"), "no MC truth"),
        (lambda: o2flow.read_aod(folder, bz=-5), "has its own field, 5 kG"),
        (lambda: o2flow.read_aod(folder, table="V0s"), "Did you mean v0s"),
        (lambda: o2flow.read_aod(wild, bz=BZ), r"DF_\d+ of .*wild.root: fIndexTracks_Neg has the index"),
        (lambda: o2flow.find_collisions(run[1]), "must be what read_tracks"),
        (lambda: o2flow.find_collisions(run[1], keys={"pvertexer.minTracksPerVtx": 0}), "minTracksPerVtx"),
        (lambda: o2flow.reconstruct(tmp_path / "none"), "none: No such file"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            call()


def test_a_file_without_timeframes_has_the_fields(tmp_path):
    AodWriter(tmp_path / "AO2D.root").close()

    collisions = o2flow.read_aod(tmp_path)

    assert collisions.v0s.positive.px.tolist() == collisions.tracks.sigma_dca_z.tolist() == []


def test_tracks_are_propagated_in_their_lists(run):
    collisions = run[1][:60]
    tracks = collisions.tracks[collisions.tracks.n_clusters == 7]

    there = o2flow.propagate(tracks, point=collisions)
    outside, in_vacuum = (o2flow.propagate(tracks, radius=30, **how) for how in ({}, {"material": ()}))

    assert ak.num(there).tolist() == ak.num(outside).tolist() == ak.num(tracks).tolist()
    assert np.median(abs(flat(there.pt / tracks.pt - 1))) < 3e-4
    assert np.median(flat(there.sigma_dca_xy / tracks.sigma_dca_xy)) == pytest.approx(0.92, abs=0.08)
    assert np.median(flat((there.position - collisions).mag)) < 0.02
    assert ak.all(abs(outside.position.rho[outside.failure == 0] - 30) < 1e-3)
    assert 1e-3 < np.nanmedian(flat(in_vacuum.p - outside.p)) < 4e-3  # Five layers take some MeV.
    assert np.nanmedian(flat(outside.state.cov[..., 0] / in_vacuum.state.cov[..., 0])) > 1.5
    assert len(o2flow.propagate(ak.flatten(tracks)[:0], plane=(5, 0))) == 0
    as_kaons = o2flow.propagate(ak.with_field(tracks, 0.4937, "mass"), radius=30)
    assert_close(as_kaons, o2flow.propagate(tracks, radius=30, particle="kaon"), "pt mass", rtol=0)
    for how, cause in [
        ({}, "give one target"),
        ({"point": (0, 0)}, "3 coordinate"),
        ({"radius": [1, 2]}, "fits"),
        ({"radius": collisions}, "fits"),
        ({"radius": 5, "field": 0}, "must be a Field"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            o2flow.propagate(tracks, **how)


def test_the_quick_start_tells_a_k0s_peak_from_none():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/k0s_peak.py"))
    rng = np.random.default_rng(3)

    def fitted(count, mass):
        masses = np.append(rng.normal(mass, 0.012, count), rng.uniform(0.42, 0.58, 400))
        return example["fit_peak"](np.histogram(masses, example["EDGES"])[0])

    assert (peak := fitted(300, K0S_MASS)).is_k0s
    assert (peak.count, peak.mass, peak.width) == pytest.approx((300, K0S_MASS, 0.012), rel=0.2)
    assert not fitted(0, K0S_MASS).is_k0s
    assert not fitted(300, 0.485).is_k0s
