from dataclasses import replace

import numpy as np
import pytest
from ctf_inputs import decode, dirty_memory
from its_faults import frame_numbers
from its_runs import run, simulated, tracker_of

from o2flow.ctf.file import CtfFile
from o2flow.ctf.its import ITS
from o2flow.errors import UserError
from o2flow.io.conditions.orbit_reset import ORBIT_RESET, parse_orbit_reset
from o2flow.io.labels import NOISE
from o2flow.its.files import pixel_maps, run_parameters
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.its.files.digit_file import DigitFile
from o2flow.its.files.track_file import TrackEntry, TrackWriter
from o2flow.its.records import FRAME, NO_TOPOLOGY, Clusters, cluster_fields, empty_reconstruction, with_ranges
from o2flow.simulation.ctf_sample import CTF_FILE_NAME
from o2flow.simulation.digitizer import FiredPixels, pixel_fields, pixel_keys
from o2flow.simulation.grouping import group_pixels
from o2flow.simulation.matching import in_terms_of_truth, with_clusters
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.topologies import calibrate
from o2flow.simulation.transport import HIT

EVENTS = {"events": 20, "frames": 8, "seed": 4}
CROWDED = {"beam_type": "PbPb", "events": 1, "frames": 3, "seed": 9, "repeats": 0.6, "hot_pixels": 20}


def pixels_of(timeframe):
    """Frame, chip, column and row."""
    digits = timeframe.digits.digits
    return list(
        zip(
            *(
                each.tolist()
                for each in (frame_numbers(timeframe.digits), digits["chip"], digits["column"], digits["row"])
            ),
            strict=True,
        )
    )


def labels_by_row(labels):
    return [set(each.tolist()) for each in np.split(labels.labels, labels.first[1:-1])]


def patterns_in(stream):
    while len(stream):
        rows, columns = stream[:2].tolist()
        bits, stream = np.split(stream[2:], [(rows * columns + 7) // 8])
        yield np.nonzero(np.unpackbits(bits)[: rows * columns].reshape(rows, columns))


def expanded(clusters, shapes):
    """Each cluster's pixels, by O2's rules."""
    entries = list(patterns_in(shapes.patterns))
    stream, fields = patterns_in(clusters.patterns), cluster_fields(clusters.compact["data"].astype(int))
    for frame, chip, row, column, entry in zip(frame_numbers(clusters), clusters.compact["chip"], *fields, strict=True):
        is_group = entry != NO_TOPOLOGY and shapes.groups[entry] >= 0
        rows, columns = next(stream) if is_group or entry == NO_TOPOLOGY else entries[entry]
        if is_group:
            assert shapes.groups[entry] == 32 * (rows.max() // 4) + columns.max() // 4
            row, column = row - int(rows.mean() + 0.5), column - int(columns.mean() + 0.5)
        yield [
            (int(frame), int(chip), *place)
            for place in zip((column + columns).tolist(), (row + rows).tolist(), strict=True)
        ]


def flood(pixels):
    """The connected sets, in order of their first pixels."""
    left = set(pixels)
    for first in pixels:
        found = [first] if first in left else []
        left.discard(first)
        for frame, chip, column, row in found:
            near = {(frame, chip, column + across, row + down) for across in (-1, 0, 1) for down in (-1, 0, 1)} & left
            left -= near
            found += near
        if found:
            yield sorted(found)


def test_the_clusters_are_the_connected_digits_with_their_labels():
    sample = simulated(**CROWDED)
    timeframe, pixels = sample.timeframes[0], pixels_of(sample.timeframes[0])
    labels = dict(zip(pixels, labels_by_row(timeframe.digit_labels), strict=True))

    clusters = list(map(sorted, expanded(timeframe.clusters, sample.shapes)))

    assert pixels == sorted(set(pixels))
    assert clusters == list(flood(pixels))
    assert labels_by_row(timeframe.labels) == [set().union(*map(labels.get, cluster)) for cluster in clusters]
    assert np.diff(timeframe.labels.first).max() > 1


def test_dense_pixels_give_shapes_of_every_kind():
    """In a chip's last rows, and in the first ones of the next column, which are no neighbours."""
    column, row = np.nonzero(np.random.default_rng(1).random((100, 60)) < 0.33)
    keys, codebook = np.sort(pixel_keys(0, 7, column, (row - 30) % 512)), calibrate(for_digits=True)[0]
    fired = FiredPixels(keys, np.arange(len(keys) + 1), np.zeros(len(keys), int), np.zeros(1, HIT))

    readout = group_pixels(fired, codebook)

    frames = with_ranges(np.zeros(1, FRAME), np.array([len(readout.compact)]))
    clusters = expanded(Clusters(readout.compact, readout.patterns, frames), codebook.shapes())
    assert list(map(sorted, clusters)) == list(flood(list(map(tuple, np.transpose(pixel_fields(keys)).tolist()))))
    assert NO_TOPOLOGY in cluster_fields(readout.compact["data"])[2]


@pytest.mark.parametrize("share", [0.2, 0.6])
def test_repeats_are_smaller_copies_in_the_next_frames(share):
    plain, repeated = (
        simulated(**EVENTS | {"frames": 400, "noise": 0}, digits=True, repeats=each) for each in (0, share)
    )
    before, after = (set(pixels_of(each.timeframes[0])) for each in (plain, repeated))
    clusters = list(expanded(plain.timeframes[0].clusters, plain.shapes))

    again = [sum((frame + 1, *place) in after for frame, *place in cluster) for cluster in clusters]

    assert before < after
    assert all((frame - 1, *place) in after for frame, *place in after - before)
    assert np.count_nonzero(again) / len(clusters) == pytest.approx(share, abs=0.01)
    assert sum(again) < 0.98 * sum(len(cluster) for cluster, count in zip(clusters, again, strict=True) if count)


def test_pixels_give_the_physics_of_whole_clusters():
    samples = simulated(**EVENTS), simulated(**EVENTS, digits=True)
    plain, of_pixels = (score_tracks(each.truth, [run(each, {})[0]]) for each in samples)

    np.testing.assert_equal(samples[0].truth["particle_pt"], samples[1].truth["particle_pt"])
    assert of_pixels.efficiency == pytest.approx(plain.efficiency, abs=0.02)
    clusters, true = samples[1].timeframes[0].clusters, samples[1].timeframes[0].true_positions
    points = tracker_of(samples[1], {}).space_points(clusters)
    pulls = ((points["z"] - true[:, 2]) / np.sqrt(points["variance_z"]))[np.isfinite(true[:, 2])]
    assert abs(np.median(pulls)) < 0.1 and 0.8 < np.quantile(np.abs(pulls), 0.68) < 1.2


def test_the_files_hold_the_digits_the_ctf_and_what_is_wrong(tmp_path):
    options = SimulationOptions(**CROWDED, timeframes=2, ctf=True, dead_chips=0.1, tpc_clusters=100)
    write_sample(tmp_path, options)
    sample = simulate(options)
    timeframe, hot = sample.timeframes[1], sample.defects.hot_pixels

    def stored(kind):
        return kind.file_in(tmp_path / "ccdb").read_bytes()

    with DigitFile(tmp_path / "itsdigits.root") as file:
        assert file.read(1).digits.tobytes() == timeframe.digits.digits.tobytes()
        np.testing.assert_equal(vars(file.read_labels(1)), vars(timeframe.digit_labels))
    with CtfFile(str(tmp_path / CTF_FILE_NAME)) as file:
        timing, clusters = file.timing(1), decode(*file.read([ITS], 1, dirty_memory))
        assert file.detectors(1) == ["ITS", "TPC"]
    assert clusters.compact.tobytes() == timeframe.clusters.compact.tobytes()
    assert timing.first_orbit == 32 and timing.creation == parse_orbit_reset(stored(ORBIT_RESET)) // 1000 + 3
    dead = pixel_maps.parse_time_dead_map(stored(pixel_maps.TIME_DEAD_MAP)).chips_at(32)
    assert len(dead) == 2412 and not np.isin(timeframe.digits.digits["chip"], dead).any()
    noisy = pixel_maps.parse_noise_map(stored(pixel_maps.NOISE_MAP)).keys
    digits = timeframe.digits.digits
    is_hot = np.isin(pixel_maps.pixel_keys(digits["chip"], digits["row"], digits["column"]), noisy)
    assert len(noisy) == len(hot) == 20 and 30 < is_hot.sum() <= 60
    assert (timeframe.digit_labels.labels[timeframe.digit_labels.first[1:][is_hot] - 1] == NOISE).all()
    assert run_parameters.parse_beam_type(stored(run_parameters.BEAMS)) == "PbPb"
    assert run_parameters.parse_alpide_param(stored(run_parameters.ALPIDE_PARAM))["roFrameLengthInBC"] == 594
    with pytest.raises(UserError, match=r"itsdigits\.root would not fit the new sample"):
        write_sample(tmp_path, SimulationOptions(events=1))


def test_tracks_of_other_clusters_get_the_same_score():
    """As a clusterer leaves them: without empty frames, without some clusters, and others a pixel away."""
    sample = simulated(**EVENTS | {"frames": 30, "noise": 1e-11}, digits=True)
    own, (result, _) = sample.timeframes[0].clusters, run(sample, {})
    kept, has_clusters = np.unique(result.track_clusters[result.track_clusters >= 0]), own.frames["count"] > 0
    counts = np.bincount(frame_numbers(own)[kept], minlength=len(own.frames))
    clusters = Clusters(own.compact[kept], own.patterns, with_ranges(own.frames[has_clusters], counts[has_clusters]))
    clusters.compact["data"][::3] ^= 1
    vertices = result.vertices[np.arange(len(result.vertices))]
    vertices["frame"] = np.cumsum(has_clusters)[vertices["frame"]] - 1
    indices = np.where(result.track_clusters < 0, -1, np.searchsorted(kept, result.track_clusters))
    other = replace(result, track_clusters=indices, vertices=vertices)

    matched = in_terms_of_truth(sample.truth, 0, clusters, other)

    assert not has_clusters.all()
    assert (matched.track_clusters == result.track_clusters).all()
    assert matched.vertices.tobytes() == result.vertices.tobytes()
    with pytest.raises(UserError, match="made anew"):
        score_tracks(sample.truth, [other])
    with pytest.raises(UserError, match="chips where the sample has none"):
        in_terms_of_truth(simulated(**EVENTS | {"seed": 5}, digits=True).truth, 0, clusters, other)


def test_a_track_file_with_gaps_or_loops_finds_its_clusters(tmp_path):
    sample = simulated(events=2, timeframes=3, digits=True)
    stored = [timeframe.clusters for timeframe in sample.timeframes]
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer, TrackWriter(tmp_path / "tracks.root") as tracks:
        for clusters in stored:
            writer.write(clusters)
        for counter, source in (0, 0), (2, 2), (4, 1), (5, 0):
            frames = stored[source].frames[: 1 if counter == 5 else None]
            tracks.write(TrackEntry(counter, 0, 0, empty_reconstruction(frames, 7)))

    found = with_clusters(sample.truth, tmp_path / "tracks.root")

    assert [next(found)[1].compact.tobytes() for _ in range(3)] == [
        stored[each].compact.tobytes() for each in (0, 2, 1)
    ]
    with pytest.raises(UserError, match="does not have the readout frames of the tracks of timeframe 5"):
        next(found)
