"""The score of TPC tracks that are made of the truth, and then spoilt in known ways."""

import numpy as np
import pytest
from click.testing import CliRunner
from tpc_tracking import rows_of

from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.simulation.tpc_scoring import compare_tpc, score_tpc, tally_tpc
from o2flow.simulation.truth_files import open_truth
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.tpc.files.track_file import TrackEntry, TrackWriter
from o2flow.tpc.tracking.drift import TIME_BIN_US
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.workflows.its_score import main


class Known:
    def __init__(self, folder):
        write_sample(folder, SimulationOptions(tpc=True, events=30))
        self.folder, self.truth = folder, open_truth(folder).tpc(0)
        with ClusterFile(folder / "tpc-native-clusters.root") as file:
            self.native = file.read(0)[0]
        self._cluster = np.arange(len(self.native.clusters)).repeat(np.diff(self.truth.labels.first))
        self.noise = self._cluster[self.truth.particle < 0]
        findable = compare_tpc(self.truth, TpcTracks()).findable
        self.primaries = np.flatnonzero(findable & self.truth.particles["primary"])

    def clusters(self, particle, first_leg=True):
        return self._cluster[(self.truth.particle == particle) & (self.truth.first_leg == first_leg)]

    def tracks(self, lists):
        table, sizes = np.zeros(len(lists), TRACK), [len(each) for each in lists]
        table["clusters"], table["first_cluster"] = sizes, np.cumsum(sizes) - sizes
        clusters = np.concatenate(lists).astype(np.int32)
        return TpcTracks(Table.of(table), clusters, rows_of(self.native)[clusters].astype(np.uint16))


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return Known(tmp_path_factory.mktemp("sample"))


def test_fakes_clones_and_later_legs_are_told_apart(known):
    truth, (first, second, third, *others) = known.truth, known.primaries
    looper = np.bincount(truth.particle[~truth.first_leg & (truth.particle >= 0)]).argmax()
    tracks = known.tracks(
        [
            np.append(known.clusters(first)[:45], known.noise[:5]),
            np.append(known.clusters(second)[:44], known.noise[:5]),
            known.clusters(third)[:20],
            known.clusters(third)[20:],
            known.clusters(looper, first_leg=False),
        ]
    )
    findings, score = compare_tpc(truth, tracks), score_tpc([tally_tpc(truth, tracks)] * 2)

    assert findings.found.tolist() == [first, -1, third, third, -1]
    assert findings.best[[first, second, third]].tolist() == [0, -1, 3]
    assert (score.timeframes, score.tracks, score.findable) == (2, 10, 2 * (3 + len(others)))
    assert (score.fake_rate, score.later_leg_rate, score.clone_rate) == (0.2, 0.2, 0.5)
    assert score.efficiency == 2 / len(known.primaries)
    assert score.attached == pytest.approx((45 / len(known.clusters(first)) + 1 - 20 / len(known.clusters(third))) / 2)


def test_resolutions_and_pulls_are_those_put_in(known):
    tracks = known.tracks([known.clusters(particle) for particle in known.primaries])
    true = {name: values[known.primaries] for name, values in known.truth.particles.items()}
    table, inner, signs = tracks.table, tracks.table["inner"], np.resize([-1, 1], len(known.primaries))
    pt = np.hypot(true["tpc_px"], true["tpc_py"])
    inner["q2pt"], inner["cov"][:, 14] = true["charge"] / pt * (1.02 + 0.01 * signs), (0.03 / pt) ** 2
    inner["tgl"], inner["cov"][:, 9] = true["tpc_pz"] / pt + 0.002 * signs, 0.001**2
    table["time0"], table["dedx"]["total"][:, 4] = true["time"] / TIME_BIN_US + 3 * signs, 50 + 2 * signs
    score = score_tpc([tally_tpc(known.truth, tracks)])

    assert (score.efficiency, score.attached, score.fake_rate, score.secondary_efficiency) == (1, 1, 0, 0)
    assert (score.q2pt_resolution, score.time_resolution) == pytest.approx((0.01, 3), rel=0.01)
    assert score.q2pt_bias == pytest.approx(0.02, abs=0.0101)
    assert score.pull_widths == pytest.approx({"q/pT": 1, "tgl": 2}, rel=0.01)
    assert score.dedx_resolution == pytest.approx(0.04, rel=0.05)
    assert score_tpc([tally_tpc(known.truth, tracks, min_pt=1)]).findable == np.sum(true["pt"] > 1)


def test_the_command_scores_a_track_file_and_refuses_that_of_other_clusters(known, tmp_path):
    def scored(tracks, counts, sample=known.folder):
        with TrackWriter(path := tmp_path / "tpctracks.root") as writer:
            writer.write(TrackEntry(Timing(0), tracks, counts))
        return " ".join(CliRunner().invoke(main, [str(sample), str(path)]).output.split())

    tracks = known.tracks([known.clusters(particle) for particle in known.primaries])
    write_sample(tmp_path / "its", SimulationOptions(events=0))

    assert f"findable primaries {len(known.primaries)} efficiency 100.00%" in scored(tracks, known.native.counts)
    assert "TPC tracks 0" in scored(TpcTracks(), known.native.counts)
    assert "clusters, and the truth has" in scored(TpcTracks(), known.native.counts + 1)
    assert "has no truth of TPC clusters" in scored(tracks, known.native.counts, tmp_path / "its")
