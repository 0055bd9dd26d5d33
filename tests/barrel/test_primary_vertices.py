"""Primary vertexing, on tracks whose errors are exactly known."""

import numpy as np
import pytest
from drawn_tracks import CLOCK, draw, find_vertices

from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.barrel.primary.settings import primary_settings
from o2flow.barrel.records import AssociationFlag
from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.its.records import MeanVertex

FRAME_US = CLOCK.length * BC_MICROSECONDS
CPU = CpuBackend()


def collisions(count=900, frames=450, beam=(0, 0), width=0.003, seed=2):
    rng = np.random.default_rng(seed)
    positions = rng.normal((*beam, 0), (width, width, 5), (count, 3))
    return positions, np.sort(rng.integers(0, frames, count)), rng.integers(5, 30, count)


def nearest(vertices, positions, frames):
    apart = abs(vertices["z"][:, None] - positions[:, 2]) + (
        abs(vertices["time"][:, None] / FRAME_US - frames - 0.5) > 0.6
    )
    return apart.argmin(axis=1)


def spread(values):
    return np.diff(np.percentile(values, [15.87, 84.13]))[0] / 2


def has(associations, flag):
    return associations["flags"] & flag != 0


@pytest.mark.parametrize(("bz", "beam", "width"), [(-5, (0, 0), 0.003), (2, (0.7, -0.6), 0.001), (0, (0, 0.1), 0.02)])
def test_vertices_dcas_and_their_errors_are_right(backend, bz, beam, width):
    positions, frames, sizes = collisions(beam=beam, width=width)
    drawn = draw(positions, frames, sizes, bz)
    vertices, tracks, found_beam = find_vertices(backend, drawn)
    own = nearest(vertices, positions, frames)
    assert len(set(own)) >= 0.99 * len(positions) and len(own) - len(set(own)) <= 3
    for axis, (name, diagonal) in enumerate(zip("xyz", (0, 2, 5), strict=True)):
        pulls = (vertices[name] - positions[own, axis]) / np.sqrt(vertices["cov"][:, diagonal])
        assert 0.9 < spread(pulls) < 1.13 and abs(np.median(pulls)) < 0.15
    assert np.mean((own[tracks["vertex"]] != drawn.source) | (tracks["vertex"] < 0)) < 0.005
    for name, diagonal in ("dca_xy", 0), ("dca_z", 2):
        assert 0.96 < spread(tracks[name] / np.sqrt(tracks["dca_cov"][:, diagonal])) < 1.04
    assert np.allclose([found_beam["x"], found_beam["y"]], beam, atol=0.15 * width + 2e-4)
    assert np.allclose(np.sqrt([found_beam["variance_x"], found_beam["variance_y"]]), width, rtol=0.2)

    contributors = tracks["vertex"][has(tracks, AssociationFlag.CONTRIBUTOR)]
    assert (np.bincount(contributors, minlength=len(vertices)) == vertices["contributors"]).all()
    assert (np.lexsort((vertices["z"], vertices["time"])) == np.arange(len(vertices))).all()
    assert np.allclose(vertices["time_error"], FRAME_US / np.sqrt(12), rtol=1e-3)
    turned = np.angle(np.exp(1j * (tracks["phi"] - drawn.phi)))
    assert bz or np.isnan(tracks["pt"]).all()
    for misses in turned, tracks["eta"] - drawn.eta, *[tracks["pt"] / drawn.pt - 1] * bool(bz):
        assert abs(np.median(misses)) < 0.002 and spread(misses) < 0.01


def test_a_displaced_track_has_the_dca_of_its_helix(backend):
    positions = np.array([[0, 0, 1], [0.05, 0, 1.03]])
    drawn = draw(positions, [0, 0], [2000, 60])
    vertices, tracks, _ = find_vertices(backend, drawn, mean_vertex=MeanVertex(0, 0, 0, 0.002, 0.002, 5))
    main = vertices["contributors"].argmax()
    chosen = (drawn.source == 1) & (tracks["vertex"] == main) & (drawn.pt > 0.5)
    left = -0.05 * np.sin(drawn.phi)
    above = 0.03 - 0.05 * np.cos(drawn.phi) * np.sinh(drawn.eta)
    assert chosen.sum() > 15
    assert np.median(abs(tracks["dca_xy"] - left)[chosen]) < 0.004 > np.median(abs(tracks["dca_z"] - above)[chosen])


@pytest.mark.parametrize(("gap", "sizes"), [(0.02, (30, 30)), (0.012, (800, 500)), (0.5, (3000, 6))])
def test_close_collisions_are_told_apart(gap, sizes):
    vertices, tracks, _ = find_vertices(CPU, drawn := draw([[0, 0, 2], [0, 0, 2 + gap]], [0, 0], sizes))
    assert np.allclose(vertices["z"], [2, 2 + gap], atol=0.2 * gap)
    is_certain = ~has(tracks, AssociationFlag.AMBIGUOUS)
    assert np.mean(tracks["vertex"][is_certain] != drawn.source[is_certain]) < 0.05
    assert gap > 0.1 or not is_certain.all()


@pytest.mark.parametrize("shift", [0, 0.003])
def test_a_central_collision_is_one_vertex_even_if_staves_are_out_of_place(backend, shift):
    drawn, rng = draw([[0, 0, 0]], [0], [6000]), np.random.default_rng(5)
    states = drawn.result.tracks["inner"]
    for name in "yz":
        states[name] += rng.normal(0, 2 * shift, 12)[(drawn.phi / np.pi * 6).astype(int)]
    vertices, _, _ = find_vertices(backend, drawn)
    assert len(vertices) == 1 and vertices["contributors"][0] > 5400


def test_a_collision_whose_tracks_fall_into_two_frames_is_one_vertex(backend):
    positions, frames, sizes = collisions(300, 150)
    late = np.where(np.arange(300) % 3 == 0, 0.4, 0)
    drawn = draw(positions, frames, sizes + 8, late=late)
    vertices, tracks, _ = find_vertices(backend, drawn)
    own = nearest(vertices, positions, frames)
    assert len(set(own)) >= 296 and len(own) - len(set(own)) <= 2
    assert np.mean(own[tracks["vertex"]] != drawn.source) < 0.015
    on_border = abs(vertices["time"] / FRAME_US - frames[own] - 1) < 0.01
    assert on_border[late[own] > 0].mean() > 0.9 and on_border[late[own] == 0].mean() < 0.02


def test_a_lone_track_gets_no_other_collision(backend):
    drawn = draw([[0, 0, -3], [0, 0, 4]], [0, 0], [30, 1])
    vertices, tracks, _ = find_vertices(backend, drawn)
    (lone,) = tracks[drawn.source == 1]
    assert len(vertices) == 1 and lone["vertex"] == -1 and lone["flags"] == AssociationFlag.AMBIGUOUS
    assert abs(lone["dca_z"] - 4) < 0.05 and abs(lone["dca_xy"]) < 0.05


def test_the_conditions_help_a_sparse_timeframe_but_do_not_overrule_its_tracks():
    drawn = draw([[0.2, 0.1, 0]], [0], [4])
    alone, helped, misled = (
        find_vertices(CPU, drawn, mean_vertex=known)[0][0]
        for known in (None, MeanVertex(0.2, 0.1, 0, 0.001, 0.001, 5), MeanVertex(0, 0, 0, 0.001, 0.001, 5))
    )
    assert helped["cov"][0] < 0.0013**2 < alone["cov"][0]
    assert abs(misled["x"] - 0.2) < 0.01 and np.isclose(misled["cov"][0], alone["cov"][0], rtol=0.1)


@pytest.mark.parametrize("sizes", [[], [1], [1, 1, 1]])
def test_too_few_tracks_give_no_vertex(backend, sizes):
    drawn = draw([[0, 0, 3 * z] for z in range(len(sizes))], [0] * len(sizes), np.array(sizes, int), frame_count=3)
    vertices, tracks, beam = find_vertices(backend, drawn)
    assert len(vertices) == 0 and (tracks["vertex"] == -1).all() and np.isfinite(beam.tolist()).all()


def spoilt(seed):
    drawn, rng = draw(*collisions(60, 10), seed=seed), np.random.default_rng(seed)
    (words,) = drawn.result.tracks["inner"].blocks()
    rows = rng.choice(words.shape[1], 150, replace=False)
    odd = np.array([np.nan, np.inf, -np.inf, 0, -1, 1e30, 1e-30, 1], np.float32)
    words.view(np.float32)[rng.integers(0, len(words), len(rows)), rows] = rng.choice(odd, len(rows))
    return drawn


@pytest.mark.parametrize("seed", range(6))
def test_spoilt_tracks_cost_only_themselves(backend, seed):
    vertices, tracks, beam = find_vertices(backend, spoilt(seed))
    is_lost = has(tracks, AssociationFlag.NO_APPROACH)
    assert 58 <= len(vertices) <= 61 and 20 < is_lost.sum() <= 150
    assert all(np.isfinite(vertices[name]).all() for name in vertices.dtype.names) and np.isfinite(beam.tolist()).all()
    assert (tracks["vertex"][is_lost] == -1).all() and np.isnan(tracks["dca_xy"][is_lost]).all()
    assert all(np.isfinite(tracks[name][~is_lost]).all() for name in tracks.dtype.names)


def test_the_bits_depend_on_no_back_end_build_or_room(backend, builds):
    positions, frames, sizes = collisions(200, 40, beam=(0.1, 0))
    sizes[::50] = 2500
    for drawn in draw(positions, frames, sizes, late=np.arange(200) % 2 * 0.3), spoilt(0):
        runs = [find_vertices(each, drawn) for each in builds.values()] + [
            find_vertices(backend, drawn, spare_room=999)
        ]
        assert len({b"".join(part.tobytes() for part in run) for run in runs}) == 1


def test_keys_are_obeyed_accepted_or_refused():
    drawn = draw(*collisions(100, 50))
    plain, plain_tracks, _ = find_vertices(CPU, drawn)

    def with_key(name, value):
        return find_vertices(CPU, drawn, {f"pvertexer.{name}": value})

    assert with_key("minTracksPerVtx", "20")[0]["contributors"].min() == 20
    assert len(with_key("trackMaxX", "2")[0]) == 0
    for loosened in with_key("useMeanVertexConstraint", "false"), with_key("meanVertexExtraErrConstraint", "0.3"):
        assert loosened[0]["cov"][:, 0].mean() > 1.1 * plain["cov"][:, 0].mean()
    for name, diagonal in ("sysErrY2", 0), ("sysErrZ2", 2):
        assert np.median((with_key(name, "1e-4")[1]["dca_cov"] - plain_tracks["dca_cov"])[:, diagonal]) > 1e-4
    drawn.result.track_clusters[:, 1] = -1
    assert len(with_key("minIBHits", "3")[0]) == 0 < len(with_key("minIBHits", "2")[0])
    assert primary_settings({"pvertexer.tukey": "20."}).ignored_keys == ("pvertexer.tukey",)
    with pytest.raises(UserError, match="minTracksPerVtx"):
        primary_settings({"pvertexer.minTracksPerVertex": "3"})
