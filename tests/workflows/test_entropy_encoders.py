"""The entropy encoders through the installed commands. The full system test runs production's lines for them."""

import re
from pipes import fail, succeed

import numpy as np
import uproot
from ctf_inputs import CODEC, decode, tpc_timeframe
from its_runs import simulated
from tpc_inputs import rough_input

from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import ITS
from o2flow.ctf.tpc import TPC, TpcTimeframe, encode_tpc
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.its.files.condition_files import write_conditions
from o2flow.its.files.track_file import read_tracks
from o2flow.messages.headers import Timing
from o2flow.simulation.staggering import regroup
from o2flow.simulation.tpc_timeframes import NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN, simulate_tpc
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files import cluster_file as tpc_files

ITS_ENCODER, TPC_RECO = "o2flow-itsmft-entropy-encoder-workflow", "o2flow-tpc-reco-workflow"
WRITER = "o2flow-ctf-writer-workflow --min-file-size 1000000000"


def stored(directory, layout):
    (path,) = directory.glob("o2_ctf_run*.root")
    with CtfFile(str(path)) as file:
        return [file.read([layout], entry, mapped_bytes)[0] for entry in range(len(file))]


def test_staggered_layers_and_the_clusters_of_a_device_that_also_tracks(tmp_path):
    sample = simulated(events=30, frames=72, seed=81, noise=2e-9)
    timeframe, times, readout = sample.timeframes[0], 99 + 33 * np.arange(72), [(198, 0)] * 3 + [(594, 99)] * 4
    layers, dictionary = timeframe.truth["cluster_layer"], sample.conditions.dictionary
    clusters, _ = regroup(timeframe.clusters, layers, dictionary, times, readout)
    write_conditions(tmp_path / "ccdb", sample.conditions)
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer:
        writer.write(clusters)
    native, tracks = simulate_tpc(5000, Conditions(NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN), (1,), 1)
    with tpc_files.ClusterWriter(tmp_path / "tpc-native-clusters.root") as writer:
        writer.write(Timing(0), native, tracks)

    succeed(
        tmp_path,
        f"o2flow-its-cluster-reader-workflow | {TPC_RECO} --input-type clusters --output-type disable-writer | "
        "o2flow-gpu-reco-workflow --input-type its-clusters,clusters --output-type its-tracks,compressed-clusters-ctf "
        f"| {ITS_ENCODER} | {TPC_RECO} --input-type compressed-clusters-flat-for-encode --output-type encoded-clusters "
        f"--no-ctf-columns-combining | o2flow-its-track-writer-workflow | {WRITER}",
    )

    (its,), (tpc,) = stored(tmp_path, ITS), stored(tmp_path, TPC)
    assert {name: each.tobytes() for name, each in vars(decode(its)).items()} == {
        name: each.tobytes() for name, each in vars(clusters).items()
    }
    has_pattern = np.append(dictionary["is_group"] != 0, [True] * (2048 - len(dictionary)))
    for layer in map(decode, its.parts):  # O2 reads each layer's patterns from its own stream.
        end = 0
        for _ in range(has_pattern[layer.compact["data"] >> 19].sum()):
            end += 2 + (int(layer.patterns[end]) * int(layer.patterns[end + 1]) + 7) // 8
        assert end == len(layer.patterns)
    assert (tpc.fields["flags"], decode(tpc).compressed.header.clusters) == (0, 5000)
    assert len(next(iter(read_tracks(tmp_path / "o2trac_its.root"))).reconstruction.tracks) > 300


def test_a_ctf_is_encoded_anew_with_its_triggers_large_charges_and_empty_timeframes(tmp_path):
    sources = [tpc_timeframe(), TpcTimeframe(rough_input(2))]
    write_ctf(
        tmp_path / "in.root", [CtfTimeframe(Timing(n), [encode_tpc(CODEC, each)]) for n, each in enumerate(sources)]
    )

    log = succeed(
        tmp_path,
        "o2flow-ctf-reader-workflow --ctf-input in.root --ctf-data-subspec 1 --allow-missing-detectors | "
        f"{TPC_RECO} --input-type compressed-clusters-flat --output-type encoded-clusters,clusters,tpc-triggers "
        f"--allow-dropped-clusters --encoder-threads 2 | {ITS_ENCODER} | {WRITER}",
    )

    for source, encoded in zip(sources, stored(tmp_path, TPC), strict=True):
        compressed, triggers = decode(encoded)
        assert compressed.message.tobytes() == source.compressed.message.tobytes()
        assert triggers.tobytes() == source.triggers.tobytes()
    assert [len(each.words) for each in stored(tmp_path, ITS)] == [0, 0]
    assert re.findall(r"Timeframe (\d) is stored without joint columns: qMax", log) == ["1"]
    assert len(re.findall(r"raw input:\d+/input to encode:\d+/ctf size:\d+ bytes in", log)) == 4
    assert re.search(r"TPC Entropy Encoding total timing: Cpu: \S+ Real: \S+ s in 2 slots", log)
    with uproot.open(tmp_path / "tpctriggers.root") as file:
        assert file["triggers"].num_entries == 2


def test_other_formats_detectors_and_selections_are_refused_at_once(tmp_path):
    log = fail(
        tmp_path,
        f"{ITS_ENCODER} --ans-version compat --runmft true --select-ir-frames --mem-factor 1.5 | "
        f"{TPC_RECO} --input-type clusters --output-type encoded-clusters --ctf-dict ccdb",
    )

    refused = re.findall(r": (--.*) is not supported", log)
    assert sorted(refused) == ["--ans-version compat", "--ctf-dict ccdb", "--runmft true", "--select-ir-frames"]
