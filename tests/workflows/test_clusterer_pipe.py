"""The ITS workflow from digits and from a CTF's clusters, through a real shell."""

import re
from pipes import fail, succeed

import numpy as np
import pytest
from clusterer_model import assert_same_clusters

import o2flow
from o2flow.compute.cpu import CpuBackend
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import PLAIN, SQUASHING
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.pixel_maps import NOISE_MAP, parse_noise_map, pixel_keys
from o2flow.its.files.run_parameters import write_clusterer_param
from o2flow.messages.data_type import DataType
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample

OPTIONS = SimulationOptions(timeframes=2, events=25, repeats=0.6, hot_pixels=20, ctf=True)
KEYS = f"--configKeyValues '{';'.join(map('='.join, SQUASHING.items()))}'"
READER = "o2flow-ctf-reader-workflow --ctf-input sample --onlyDet ITS --condition-backend file://sample/ccdb"


@pytest.fixture(scope="module")
def sample():
    return simulate(OPTIONS)


@pytest.fixture
def folder(tmp_path):
    write_sample(tmp_path / "sample", OPTIONS)
    return tmp_path


def clusters_in(path):
    with ClusterFile(path) as file:
        return [file.read(entry) for entry in range(len(file))]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_digits_a_ctf_and_python_give_the_same_clusters_and_tracks(folder, sample, request, on_gpu):
    device = request.getfixturevalue("gpu") if on_gpu else "cpu"
    reco = f"o2flow-its-reco-workflow --gpu-device {device} --tracking-mode async"
    (folder / "anew").mkdir()
    log = succeed(folder, f"{READER} --its-digits | {reco} --digits-from-upstream {KEYS} --output-dir anew")
    assert "stored clusters" in log and "have no effect" not in log
    write_clusterer_param(folder / "sample/ccdb", {"maxBCDiffToMaskBias": -10, "maxBCDiffToSquashBias": 10})
    log = succeed(folder, f"{reco} --input-dir sample --condition-backend file://sample/ccdb --outfile tracks.root")
    assert "ITSClusterer squashes" in log

    from_digits, anew = clusters_in(folder / "o2clus_its.root"), clusters_in(folder / "anew/o2clus_its.root")
    tracks, tracks_anew = (o2flow.read_tracks(folder / name).tracks for name in ("tracks.root", "anew/o2trac_its.root"))
    assert tracks.clusters.tolist() == tracks_anew.clusters.tolist()
    particles = set(zip(np.ravel(tracks.mc_event).tolist(), np.ravel(tracks.mc_track).tolist(), strict=True))
    assert len(particles) > 0.98 * len(np.ravel(tracks.pt)) > 500

    clusterer = o2flow.ItsClusterer(folder / "sample/ccdb", device=device)
    stored = o2flow.read_its_clusters(next((folder / "sample").glob("o2_ctf*.root")))
    for one, other, timeframe, each in zip(from_digits, anew, sample.timeframes, stored, strict=True):
        assert_same_clusters(one, other)
        assert len(one.compact) < 0.75 * len(timeframe.clusters.compact)
        made = clusterer.cluster(each)
        assert (made.chip.tolist(), made.patterns.tobytes()) == (one.compact["chip"].tolist(), one.patterns.tobytes())


def test_other_consumers_get_real_digits_without_the_noise(folder, sample):
    writer = "o2flow-timeframe-writer-workflow --dataspec 'a:ITS/DIGITS/0;b:ITS/DIGITSROF/0' --outfile digits.o2tf"
    log = succeed(folder, f"{READER} --its-digits --mask-noise | {writer}")
    noisy = parse_noise_map(NOISE_MAP.file_in(folder / "sample/ccdb").read_bytes()).keys
    masked = list(map(int, re.findall(r"Masked (\d+) noisy", log)))
    with TimeframeFile(folder / "digits.o2tf") as file:
        for entry, timeframe in enumerate(sample.timeframes):
            digits = np.asarray(timeframe.digits.digits)
            is_noisy = np.isin(pixel_keys(digits["chip"], digits["row"], digits["column"]), noisy)
            assert file.read(entry).arrays[DataType.parse("ITS/DIGITS/0")].tolist() == digits[~is_noisy].tolist()
            assert masked[entry] == is_noisy.sum() > 0


def test_the_simulators_own_clusters_are_the_clusterers(sample):
    for timeframe in sample.timeframes:
        made = Clusterer(CpuBackend(), PLAIN, sample.shapes).regroup(timeframe.digits)
        assert_same_clusters(made.clusters, timeframe.clusters)


def test_masking_with_squashing_fails_the_run(folder):
    reco = "o2flow-its-reco-workflow --input-dir sample --condition-backend file://sample/ccdb --disable-tracking"
    log = fail(folder, f"{reco} --configKeyValues ITSClustererParam.maxBCDiffToSquashBias=10")
    assert "To squash, also set ITSClustererParam.maxBCDiffToMaskBias=-10" in log


@pytest.mark.parametrize(
    ("reader", "reco", "hint"),
    [
        ("", "--digits-from-upstream", "and the reader --its-digits"),
        ("--its-digits", "", "needs --digits-from-upstream"),
    ],
)
def test_a_forgotten_option_is_named(tmp_path, reader, reco, hint):
    assert hint in fail(tmp_path, f"{READER} {reader} | o2flow-its-reco-workflow {reco}")


def test_python_names_a_foreign_key(tmp_path):
    with pytest.raises(o2flow.UserError, match="is no key of the clusterer"):
        o2flow.ItsClusterer(tmp_path, keys={"ITSCATrackerParam.nThreads": 2})
