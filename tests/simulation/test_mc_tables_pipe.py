from pipes import shell

import numpy as np
import uproot
from click.testing import CliRunner
from kinematics_files import write_as_o2, write_context

from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import empty_reconstruction
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.simulation.truth_files import open_truth
from o2flow.workflows import its_score


def test_o2_s_kinematics_beside_the_clusters_become_mc_tables_and_a_score(tmp_path):
    write_sample(tmp_path, SimulationOptions(events=100, seed=5))
    with ClusterFile(tmp_path / "o2clus_its.root") as file:
        clusters, labels = file.read(0), file.read_labels(0)
    truth = open_truth(tmp_path).compare(TrackEntry(0, 0, 0, empty_reconstruction(clusters.frames, 7))).truth
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer:
        writer.write(clusters, write_as_o2(tmp_path / "sgn_Kine.root", truth, labels))
    crossings = np.rint(truth["event_time"] / BC_MICROSECONDS).astype(int)
    write_context(tmp_path / "collisioncontext.root", ["sgn"], [(bc, 0, [(0, n)]) for n, bc in enumerate(crossings)])
    (tmp_path / "truth.npz").unlink()

    result = shell(tmp_path, "o2flow reco . -o out --write its-tracks,vertices,aod --gpu-device cpu")

    assert result.returncode == 0, result.stdout
    with uproot.open(tmp_path / "out/AO2D.root") as file:
        tables = {name.split("/O2")[1]: file[name].arrays() for name in file.keys(filter_name="DF_*/O2*", cycle=False)}
    simulated, owners = tables["mccollision_001"], tables["mccollisionlabel"].fIndexMcCollisions
    assert tables["bc_001"].fGlobalBC[simulated.fIndexBCs].tolist() == sorted(crossings)
    assert np.quantile(np.abs(simulated.fPosZ[owners] - tables["collision_001"].fPosZ), 0.95) < 0.01
    tracks, links, v0s = tables["track_iu"], tables["mctracklabel"], tables["v0_002"]
    particles = tables["mcparticle_001"][links.fIndexMcParticles]
    assert np.quantile(np.abs(np.hypot(particles.fPx, particles.fPy) * abs(tracks.fSigned1Pt) - 1), 0.9) < 0.15
    assert 0 < np.count_nonzero(links.fMcMask) == np.sum((links.fMcMask >> 15 > 0) & (links.fMcMask & 127 > 0))
    mothers = (particles.fIndexArray_Mothers[rows].tolist() for rows in (v0s.fIndexTracks_Pos, v0s.fIndexTracks_Neg))
    parents = [one[0] for one, other in zip(*mothers, strict=True) if one and one == other]
    assert np.sum(tables["mcparticle_001"].fPdgCode[parents] == 310) > 10
    output = CliRunner().invoke(its_score.main, [str(tmp_path), str(tmp_path / "out/o2trac_its.root")]).output
    figures = dict(line.strip().rsplit(maxsplit=1) for line in output.splitlines())
    assert float(figures["efficiency"][:-1]) > 98
    assert float(figures["K0S found"][:-1]) > 50
