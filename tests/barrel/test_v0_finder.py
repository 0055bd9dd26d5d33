"""The search for V0s, among tracks whose errors are exactly known."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from drawn_decays import KINDS, Decays, draw_decays, find_v0s, with_primaries

from o2flow.barrel.v0.records import V0Hypothesis
from o2flow.barrel.v0.settings import v0_settings
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.memory import OutOfMemoryError
from o2flow.configs.keys import key_table
from o2flow.errors import NotSupportedError, UserError

CPU = CpuBackend()
EACH = 200  # Of each kind.


@functools.cache
def timeframe(bz=-5.0, beam=(0, 0), spare_room=0, layers=0x7F):
    """Three collisions in each frame, of 30 tracks and one decay. It gives the daughters' rows, and each origin."""
    rng, count = np.random.default_rng(3), EACH * len(KINDS)
    positions, frames = rng.normal((*beam, 0), (0.003, 0.003, 0.5), (count, 3)), np.arange(count) // 3
    positions[:, 2] += 4 * (np.arange(count) % 3 - 1)
    radii = {kind: rng.uniform(4.8, 12, EACH) if kind == "photon" else 0.5 + rng.exponential(2, EACH) for kind in KINDS}
    parts = [draw_decays(kind, own, radii[kind], bz) for kind, own in zip(KINDS, np.split(positions, 4), strict=True)]
    decays = Decays(*map(np.concatenate, zip(*parts, strict=True)))
    return *with_primaries(decays, frames, positions, frames, [30] * count, bz, spare_room, layers), positions


def places_of(rows, v0s):
    """For each pair of rows, its V0 or -1."""
    found = {pair: place for place, pair in enumerate(zip(v0s["positive"], v0s["negative"], strict=True))}
    assert len(found) == len(v0s)
    return np.array([found.get(tuple(pair), -1) for pair in rows])


@pytest.mark.parametrize(("bz", "beam"), [(-5, (0, 0)), (5, (0.6, -0.7)), (-2, (0, 0.3))])
def test_each_decay_is_found_once_at_its_vertex_and_little_else(backend, bz, beam):
    result, rows, origins = timeframe(bz, beam)

    v0s, needed, vertices, associations = find_v0s(backend, result, bz)

    places = places_of(rows, v0s)
    for kind, own in zip(KINDS, np.split(places, 4), strict=True):
        assert ((own >= 0) & (v0s["hypotheses"][own] & V0Hypothesis[kind.upper()] != 0)).mean() > 0.93, kind
    found = v0s[places[places >= 0]]
    assert len(found) > 0.98 * len(v0s) == 0.98 * needed
    assert abs(vertices["z"][found["vertex"]] - origins[places >= 0, 2]).max() < 0.02
    assert (associations["vertex"][found["positive"]] != associations["vertex"][found["negative"]]).any()
    assert (np.lexsort([v0s[name] for name in ("negative", "positive", "vertex")]) == np.arange(len(v0s))).all()
    assert v0s.tobytes() == find_v0s(CPU, result, bz).v0s.tobytes()


def test_each_number_of_lanes_gives_the_same_bits(builds):
    assert len({find_v0s(each, timeframe()[0]).v0s.tobytes() for each in builds.values()}) == 1


def test_a_dead_first_layer_does_not_make_every_track_a_daughter(backend):
    decays = draw_decays("k0s", np.zeros((50, 3)), np.full(50, 5))
    result, rows = with_primaries(decays, [0] * 50, [(0, 0, 0)], [0], [40_000], layers=0x7E)

    assert (places_of(rows, find_v0s(backend, result).v0s) >= 0).mean() > 0.8


def test_the_side_bands_are_as_full_as_the_peak(backend):
    offsets, frames = np.linspace(-0.2, 0.2, 2000), np.arange(2000) // 4
    decays = draw_decays("k0s", np.zeros((2000, 3)), np.full(2000, 1.2), masses=KINDS["k0s"][0] + offsets)
    result, rows = with_primaries(decays, frames, np.zeros((500, 3)), np.arange(500), [20] * 500)

    v0s, unchecked = (find_v0s(backend, result, keys={"checkV0Hypothesis": each}, room=9000).v0s for each in (1, 0))

    places = places_of(rows, v0s)
    is_kept = (places >= 0) & (v0s["hypotheses"][places] & V0Hypothesis.K0S != 0)
    assert is_kept[abs(offsets) < 0.04].mean() > 0.98
    assert is_kept[(abs(offsets) > 0.04) & (abs(offsets) < 0.08)].mean() > 0.98
    assert is_kept[abs(offsets) > 0.17].mean() < 0.02
    assert (places_of(rows, unchecked) >= 0).mean() > 0.98


@pytest.mark.parametrize("room", [1, 300])
def test_too_small_a_room_says_what_is_needed_and_no_room_changes_a_bit(backend, room):
    whole = find_v0s(backend, timeframe()[0]).v0s

    short = find_v0s(backend, timeframe()[0], room=room)

    assert len(short.v0s) == 0 and short.needed >= len(whole) > room
    assert find_v0s(backend, timeframe(spare_room=5000)[0], room=short.needed).v0s.tobytes() == whole.tobytes()


def crowd(decays):
    """All tracks begin at one point, so that each pairs with all of the other charge."""
    one = draw_decays("k0s", np.zeros((1, 3)), [6], is_exact=True)
    copies = Decays(*(np.repeat(each, decays, axis=0) for each in one))
    return with_primaries(copies, [0] * decays, [(0, 0, 0)], [0], [4 * decays])[0]


def test_tracks_that_all_pair_with_each_other_are_all_listed_within_the_memory_limit(backend):
    needed = find_v0s(backend, crowd(120)).needed
    v0s = find_v0s(backend, crowd(120), room=needed).v0s

    assert len(v0s) == 120**2
    assert (np.diff(v0s["positive"].astype(int) << 32 | v0s["negative"]) > 0).all()
    with pytest.raises(OutOfMemoryError):
        find_v0s(CpuBackend(memory_limit=4 << 20), crowd(120), room=needed)


def shower(count):
    decays = draw_decays("k0s", np.zeros((count, 3)), np.full(count, 1.2))
    return with_primaries(decays, [0] * count, [(0, 0, 0)], [0], [count // 2])[0]


@pytest.mark.parametrize(("make", "decays"), [(crowd, 600), (shower, 17_000)], ids=["fits", "trials"])
def test_too_much_work_is_refused_by_name(backend, make, decays):
    result = make(decays)

    found = find_v0s(backend, result)

    assert len(found.v0s) == 0
    with pytest.raises(UserError, match=r"too many displaced tracks .* svertexer\.minDCAChi2ToPV"):
        find_v0s(backend, result, room=found.needed)


def test_no_field_no_tracks_and_no_vertex_each_give_no_v0(backend):
    decays = draw_decays("k0s", np.zeros((1, 3)), [8])
    alone, _ = with_primaries(decays, [0], [(0, 0, 0)], [0], [0])
    empty = replace(alone, track_frames=np.zeros_like(alone.track_frames))

    for result, bz in ((timeframe()[0], 0), (alone, -5), (empty, -5)):
        found = find_v0s(backend, result, bz)
        assert len(found.v0s) == found.needed == 0


def test_spoilt_tracks_give_no_spoilt_v0(backend):
    result, rows, _ = timeframe()
    tracks, rng = result.tracks[np.arange(len(result.tracks))], np.random.default_rng(5)
    numbers = next(tracks["inner"].blocks()).view(np.float32)
    values = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 1e30, 1e-30], EACH * 2)
    numbers[rng.integers(0, len(numbers), len(values)), rows[::2, 0]] = values

    v0s = find_v0s(backend, replace(result, tracks=tracks)).v0s

    assert (places_of(rows[1::2], v0s) >= 0).mean() > 0.93
    assert all(np.isfinite(v0s[name]).all() for name in v0s.dtype.names)
    assert v0s.tobytes() == find_v0s(CPU, replace(result, tracks=tracks)).v0s.tobytes()


def beyond(v0s, result):
    return [v0s["radius"] - result.tracks["inner"]["x"][v0s[side]] for side in ("positive", "negative")]


def layers_of(v0s, result):
    return np.concatenate([(result.track_clusters[v0s[side]] >= 0).sum(axis=1) for side in ("positive", "negative")])


def dcas_of(v0s, associations):
    return abs(associations["dca_xy"][np.append(v0s["positive"], v0s["negative"])])


@pytest.mark.parametrize(
    ("key", "value", "holds"),
    [
        ("minRToMeanVertex", 2, lambda v0s, *_: v0s["radius"] > 1.9),
        ("maxRIni", 3, lambda v0s, *_: v0s["radius"] < 3.1),
        ("minPtV0", 1.5, lambda v0s, *_: v0s["pt"] >= 1.5),
        ("maxTglV0", 0.3, lambda v0s, *_: abs(np.sinh(v0s["eta"])) < 0.301),
        ("minCosPA", 0.99999, lambda v0s, *_: v0s["cos_pointing"] >= np.float32(0.99999)),
        ("maxChi2", 1e-6, lambda v0s, *_: v0s["daughter_distance"] <= 2e-3),
        ("maxFitChi2", 1, lambda v0s, *_: v0s["chi2"] <= 1.6),
        ("maxPointingChi2", 2, lambda v0s, *_: v0s["pointing_chi2"] <= 2),
        ("maxV0ToProngsRDiff", 3, lambda v0s, result, _: np.min(beyond(v0s, result), axis=0) > -3.1),
        ("mRejectITSonlyOBtrack", 1, lambda v0s, result, _: layers_of(v0s, result) > 4),
        ("mITSSAminNclu", 6, lambda v0s, result, _: layers_of(v0s, result) != 5),
        ("minDCAToPV", 0.05, lambda v0s, _, associations: dcas_of(v0s, associations) >= 0.05),
        ("pidCutsK0[1]", 0, lambda v0s, *_: (v0s["hypotheses"] & 2 == 0) | (abs(v0s["mass_k0s"] - 0.4976) < 0.0201)),
    ],
)
def test_a_key_cuts_what_it_names(key, value, holds):
    result = timeframe()[0]

    plain, cut = find_v0s(CPU, result), find_v0s(CPU, result, keys={key: value})

    assert not holds(plain.v0s, result, plain.associations).all()
    assert len(cut.v0s) > 50 and holds(cut.v0s, result, cut.associations).all()


def test_each_obeyed_key_changes_the_settings():
    values = {"checkV0Hypothesis": "0", "mRejectITSonlyOBtrack": "1", "mITSSAminNclu": "5", "maxPVContributors": "1"}
    for key in key_table("svertexer_keys").obeyed:
        settings = v0_settings({key.replace("[]", "[1]"): values.get(key.partition(".")[2], "0.123")})
        assert replace(settings, ignored_keys=()) != v0_settings({}) and not settings.ignored_keys, key


def test_the_other_keys_are_listed_or_refused_by_name():
    idle = {
        "svertexer.checkCascadeHypothesis": "false",
        "svertexer.mExcludeTPCtracks": "true",
        "svertexer.pidCutsK0[3]": "4",
    }
    assert v0_settings(idle) == replace(v0_settings({}), ignored_keys=tuple(idle))
    with pytest.raises(NotSupportedError, match=r"createFullCascades=true .* no cascades"):
        v0_settings({"svertexer.createFullCascades": "true"})
    with pytest.raises(UserError, match=r"minCosPa\b.*minCosPA"):
        v0_settings({"svertexer.minCosPa": "0.9"})
    with pytest.raises(UserError, match="minCosPA must be a number from -1 to 1"):
        v0_settings({"svertexer.minCosPA": "nan"})
