"""From clusters to vertices and V0s, against the simulator's truth."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from its_runs import run, simulated

from o2flow.barrel.files.primary_vertex_file import PrimaryVertexEntry, PrimaryVertexWriter, with_collisions
from o2flow.barrel.files.secondary_vertex_file import V0Entry, V0Writer
from o2flow.barrel.its_tracks import FrameClock, uploaded_its_tracks
from o2flow.barrel.primary.settings import primary_settings
from o2flow.barrel.primary.vertexer import PrimaryVertexer
from o2flow.barrel.records import BEAM, AssociationFlag
from o2flow.barrel.v0.finder import V0Finder
from o2flow.barrel.v0.settings import v0_settings
from o2flow.compute.cpu import CpuBackend
from o2flow.configs.loader import load_detector
from o2flow.its.files.track_file import TrackEntry, TrackWriter
from o2flow.messages.table import Table
from o2flow.simulation.options import BEAMS
from o2flow.simulation.truth import write_truth
from o2flow.simulation.truth_files import open_truth
from o2flow.simulation.vertex_scoring import score_vertexing, tally_vertexing
from o2flow.workflows import its_score


def reconstructed(folder, beam_type, **options):
    """The arguments of tally_vertexing."""
    sample, backend, detector = simulated(beam_type=beam_type, **options), CpuBackend(1), load_detector()
    result, _ = run(sample, {}, beam_type=beam_type)
    write_truth(folder / "truth.npz", sample.truth)
    vertexer = PrimaryVertexer(backend, primary_settings({}), detector, sample.conditions.bz, None)
    finder = V0Finder(backend, v0_settings({}), detector, sample.conditions.bz)
    with backend.pool.level():
        tracks = uploaded_its_tracks(backend, result, FrameClock(0, BEAMS[beam_type].frame_length))
        v0s = finder.run(tracks, collisions := vertexer.run(tracks))
        if (needed := int(backend.download(v0s.needed)[0])) > v0s.count.limit:
            v0s = finder.run(tracks, collisions, needed)
        tables, counted = (collisions.vertices, collisions.associations, v0s.table), (collisions, tracks, v0s)
        counts = [backend.download(each.count.value)[0] for each in counted]
        rows = [np.array(table.moved(backend.download)[:count]) for table, count in zip(tables, counts, strict=True)]
    return open_truth(folder).compare(TrackEntry(0, 0, 0, result)), *rows


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return folder, *reconstructed(folder, "pp", events=200, seed=21)


def score_of(*reconstruction):
    return score_vertexing([tally_vertexing(*reconstruction)])


def check_tracks_and_decays(score, bz, purities):
    assert score.efficiency >= 0.98
    assert score.split_rate + score.false_rate < 0.02
    assert score.wrong_collision_rate < 0.01
    assert score.no_collision_rate < 0.01
    assert all(0.85 < width < 1.2 for width in score.dca_pull_widths.values())
    for name, widest in ("K0S", 0.017), ("Lambda", 0.005):
        decay = score.decays[name]
        assert decay.findable > 25
        assert decay.efficiency > 0.65
        assert decay.purity > purities[name]
        assert decay.peak_width < widest * 5.5 / abs(bz)
        assert abs(decay.peak_shift) < decay.peak_width / 2


@pytest.mark.parametrize(("bz", "beam_x", "beam_y"), [(-5, 0, 0), (5, 0.3, -0.2), (-2, -0.05, 0.8)])
def test_pp_meets_its_figures(tmp_path, bz, beam_x, beam_y):
    score = score_of(*reconstructed(tmp_path, "pp", events=1000, seed=3, bz=bz, beam_x=beam_x, beam_y=beam_y))

    check_tracks_and_decays(score, bz, {"K0S": 0.8, "Lambda": 0.5})
    assert all(0.85 < width < 1.2 for width in score.pull_widths.values())
    assert score.z_resolution < 15e-4
    assert score.decays["photon"].efficiency > 0.25
    assert score.decays["photon"].purity > 0.7


@pytest.mark.parametrize(("bz", "beam_x", "beam_y"), [(-5, 0, 0), (5, -0.6, 0.4)])
def test_pb_pb_meets_its_figures(tmp_path, bz, beam_x, beam_y):
    reconstruction = reconstructed(tmp_path, "PbPb", events=12, seed=3, bz=bz, beam_x=beam_x, beam_y=beam_y)
    tally = tally_vertexing(*reconstruction)

    check_tracks_and_decays(score_vertexing([tally]), bz, {"K0S": 0.4, "Lambda": 0.15})
    pulls = np.concatenate([tally[f"pull_{axis}"] for axis in "xyz"])  # too few for a closer look
    assert 0.65 < np.sqrt(np.mean(pulls**2)) < 1.4


def test_the_score_notices_each_kind_of_fault(small):
    _, comparison, vertices, links, v0s = small
    sound = score_of(comparison, vertices, links, v0s)
    large = np.argsort(vertices["contributors"])[-3:]
    rows = [
        np.flatnonzero((links["vertex"] == each) & (links["flags"] & AssociationFlag.CONTRIBUTOR > 0)) for each in large
    ]
    count, primaries = len(vertices), len(tally_vertexing(comparison, vertices, links)["none"])

    spoilt, moved, swapped = np.append(vertices, vertices[large[:1]]), links.copy(), v0s.copy()
    spoilt["cov"] /= 4
    moved["dca_cov"] *= 4
    moved["vertex"][rows[0][:3]] = count
    spoilt["z"][large[1]] += 0.2
    moved["vertex"][rows[2][:5]] = -1
    swapped["negative"] = np.roll(v0s["negative"], 5)
    score = score_of(comparison, spoilt, moved, swapped)

    assert (sound.split_rate, sound.false_rate, sound.efficiency) == (0, 0, 1)
    assert (score.split_rate, score.false_rate) == (1 / (count + 1), 1 / (count + 1))
    assert 0.99 < score.efficiency < 1
    assert (score.wrong_collision_rate - sound.wrong_collision_rate) * primaries == pytest.approx(len(rows[1]), rel=0.2)
    assert (score.no_collision_rate - sound.no_collision_rate) * primaries == pytest.approx(5, abs=1.1)
    assert score.pull_widths == pytest.approx({axis: 2 * each for axis, each in sound.pull_widths.items()}, rel=0.05)
    assert score.dca_pull_widths["xy"] == pytest.approx(sound.dca_pull_widths["xy"] / 2, rel=0.05)
    assert (score.decays["K0S"].efficiency, score.decays["K0S"].purity) == (0, 0)
    assert np.isnan(score_of(comparison, vertices[:0], np.full_like(links, -1), v0s[:0]).z_resolution)


def test_the_command_scores_the_vertices_in_the_track_file_or_beside_it(small):
    folder, comparison, *tables = small
    vertices, links, v0s = map(Table.of, tables)
    tracks, found = (
        TrackEntry(0, 0, 0, comparison.result),
        PrimaryVertexEntry(0, 0, 0, vertices, links, np.zeros(1, BEAM)),
    )

    def scored(tracks, vertices):
        with TrackWriter(folder / "t.root") as writer, PrimaryVertexWriter(folder / "o2_primary_vertex.root") as other:
            writer.write(tracks)
            other.write(vertices)
        return CliRunner().invoke(its_score.main, [str(folder / "truth.npz"), str(folder / "t.root")]).output

    assert "K0S" not in scored(tracks, found)
    with V0Writer(folder / "o2_secondary_vertex.root") as writer:
        writer.write(V0Entry(0, 0, 0, v0s), len(vertices))
    output, score = scored(tracks, found), score_of(comparison, *tables)

    figures = dict(line.strip().rsplit(maxsplit=1) for line in output.splitlines())
    assert len(figures) == output.count("\n")
    assert figures["DCA z pull width"] == f"{score.dca_pull_widths['z']:.2f}"
    assert figures["K0S found"] == f"{score.decays['K0S'].efficiency:.2%}"
    stale = replace(found, associations=links[1:])
    assert scored(with_collisions(tracks, found), stale) == output
    assert "o2_primary_vertex.root was not made from the tracks of timeframe 0" in scored(tracks, stale)
