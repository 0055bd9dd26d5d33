import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.io.labels import split_labels
from o2flow.its.records import COLUMN_PITCH, FIRST_COLUMN_Z, FIRST_ROW_X, NO_TOPOLOGY, ROW_PITCH
from o2flow.simulation.pixels import describe_shapes, fire_pixels
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.topologies import calibrate, encode_clusters
from o2flow.simulation.transport import HIT


@pytest.fixture(scope="module")
def sample():
    return simulate(SimulationOptions(timeframes=2, events=150, beam_x=0.05, beam_y=-0.03))


def decode(words, patterns, dictionary):
    """Each cluster's x and z on its chip, by the rules of the file format."""
    stream, positions = iter(patterns.tolist()), []
    for word in words.tolist():
        address, pattern_id = np.array([word & 511, word >> 9 & 1023], float), word >> 19
        offset = np.zeros(2)
        if pattern_id != NO_TOPOLOGY and not dictionary[pattern_id]["is_group"]:
            offset += dictionary[pattern_id]["x"], dictionary[pattern_id]["z"]
        else:
            rows, columns = next(stream), next(stream)
            bits = np.unpackbits(np.uint8([next(stream) for _ in range(-(-rows * columns // 8))]))
            mean = np.argwhere(bits[: rows * columns].reshape(rows, columns)).mean(axis=0)
            address += mean if pattern_id == NO_TOPOLOGY else mean - np.floor(mean + 0.5)
        positions.append(offset + address * (-ROW_PITCH, COLUMN_PITCH) + (FIRST_ROW_X, FIRST_COLUMN_Z))
    assert next(stream, None) is None
    return np.array(positions)


def test_clusters_lie_at_their_hits_within_honest_errors(sample):
    timeframe, dictionary = sample.timeframes[0], sample.conditions.dictionary
    compact = timeframe.clusters.compact
    matrix = sample.conditions.chips["to_global"][compact["chip"]]
    on_chip = np.einsum("nji,nj->ni", matrix[:, :, :3], timeframe.true_positions - matrix[:, :, 3])

    residuals = decode(compact["data"], timeframe.clusters.patterns, dictionary) - on_chip[:, ::2]

    ids, signal = compact["data"] >> 19, timeframe.truth["cluster_particle"] >= 0
    assert np.abs(on_chip[signal, 1]).max() < 1e-5
    assert 2e-4 < residuals[signal & (ids == NO_TOPOLOGY)].std() < 8e-4
    entries, residuals = dictionary[ids[signal & (ids != NO_TOPOLOGY)]], residuals[signal & (ids != NO_TOPOLOGY)]
    pulls = residuals / np.sqrt([entries["variance_x"], entries["variance_z"]]).T
    for is_group in 0, 1:
        assert pulls[entries["is_group"] == is_group].std(axis=0) == pytest.approx(1, abs=0.15)
        assert pulls[entries["is_group"] == is_group].mean(axis=0) == pytest.approx(0, abs=0.15)


@given(st.lists(st.tuples(st.floats(-0.5, 511.5), st.floats(-0.5, 1023.5), st.floats(0, 0.02)), min_size=1))
def test_any_cluster_stays_on_its_chip_and_decodes_to_its_centre_of_gravity(spots):
    hits = np.zeros(len(spots), HIT)
    hits["row"], hits["column"], radii = np.array(spots).T
    codebook, dictionary = calibrate()

    fired = fire_pixels(np.random.default_rng(0), hits, radii)
    x, z = decode(*encode_clusters(fired, codebook), dictionary).T

    shapes = describe_shapes(fired.shape)
    assert min(fired.top.min(), fired.left.min()) >= 0
    assert (fired.top + shapes.rows).max() <= 512
    assert (fired.left + shapes.columns).max() <= 1024
    assert (FIRST_ROW_X - x) / ROW_PITCH == pytest.approx(fired.top + shapes.mean_row, abs=1e-4)
    assert (z - FIRST_COLUMN_Z) / COLUMN_PITCH == pytest.approx(fired.left + shapes.mean_column, abs=1e-4)


def test_frames_cover_the_clusters_in_chip_order(sample):
    for number, timeframe in enumerate(sample.timeframes):
        frames, chips = timeframe.clusters.frames, timeframe.clusters.compact["chip"]
        frame = np.repeat(np.arange(len(frames)), frames["count"])

        assert (frame == timeframe.truth["cluster_rof"]).all()
        assert (frames["first"] == np.searchsorted(frame, np.arange(len(frames)))).all()
        assert (np.diff(frame * 2**16 + chips) >= 0).all()
        assert (frames["orbit"] * 3564 + frames["bc"] == number * 32 * 3564 + 198 * np.arange(len(frames))).all()


def test_labels_agree_with_the_truth(sample):
    timeframe = sample.timeframes[1]
    track, event, _ = split_labels(timeframe.labels.labels[timeframe.labels.first[:-1]])

    assert (track == timeframe.truth["cluster_particle"]).all()
    assert (event[track >= 0] == sample.truth["particle_event"][track[track >= 0]]).all()
    assert (sample.truth["event_tf"][event[track >= 0]] == 1).all()
    assert np.diff(timeframe.labels.first).max() > 1


def test_the_collisions_look_like_pp(sample):
    truth = sample.truth
    primary = truth["particle_primary"]

    assert (truth["event_x"].mean(), truth["event_y"].mean()) == pytest.approx((0.05, -0.03), abs=1e-3)
    assert truth["event_z"].std() == pytest.approx(6, rel=0.15)
    assert primary.sum() / 300 == pytest.approx(29, rel=0.2)
    assert np.median(truth["particle_pt"][primary]) == pytest.approx(0.42, rel=0.1)
    assert (truth["particle_z"][primary] == truth["event_z"][truth["particle_event"][primary]]).all()
    assert np.median(np.hypot(truth["particle_x"], truth["particle_y"])[~primary]) > 2
    assert (truth["cluster_particle"] < 0).mean() == pytest.approx(0.22, abs=0.05)


def test_lead_collisions_range_from_peripheral_to_central():
    sample = simulate(SimulationOptions("PbPb", events=16))
    per_event = np.bincount(sample.truth["particle_event"], minlength=16)

    assert per_event.min() < 300
    assert per_event.max() > 4000
    assert sample.timeframes[0].clusters.frames["bc"][1] == 594


def test_the_seed_decides_the_sample():
    def clusters(**options):
        return simulate(SimulationOptions(events=3, **options)).timeframes[0].clusters.compact.tobytes()

    assert clusters(seed=4) == clusters(seed=4, timeframes=2) != clusters(seed=5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"bz": 0}, {"bz": 50}, {"beam_x": 1, "beam_y": -1}, {"frames": 1}])
def test_extreme_settings_work(options):
    truth = simulate(SimulationOptions(**options)).truth

    assert all(np.isfinite(values).all() for values in truth.values())
    assert len(truth["particle_pt"]) > 500


def test_without_collisions_there_is_only_noise():
    noisy, silent = (simulate(SimulationOptions(events=0, noise=noise)) for noise in (1e-8, 0))

    assert set(noisy.truth["cluster_particle"]) == {-1}
    assert silent.timeframes[0].clusters.frames["count"].tolist() == [0, 0]
