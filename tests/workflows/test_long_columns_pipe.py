"""A pipe whose GPU decodes the TPC's long columns. Without a GPU, a late CPU stands in for one."""

import re
from dataclasses import replace
from pathlib import Path
from pipes import fail, succeed

import late_backend
import pytest
from ctf_inputs import CODEC, READER, tpc_timeframe

from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.messages.headers import Timing
from o2flow.ops.benchmarks.workloads import tpc_workload
from o2flow.tpc.files.cluster_file import ClusterFile

SIZES = (90_000, 3000, 120_000, 90_000, 100_000)
DAMAGED = 3
DECODE = "--input-type compressed-clusters-ctf --output-type clusters"


@pytest.fixture(scope="module")
def sources():
    made = {size: tpc_workload(None, size) for size in set(SIZES)}
    return [made[size] for size in SIZES]


@pytest.fixture(params=["late", "gpu"])
def gpu_device(request, tmp_path, monkeypatch, sources):
    timeframes = []
    for number, (compressed, _) in enumerate(sources):
        encoded = encode_tpc(CODEC, TpcTimeframe(compressed, tpc_timeframe().triggers))
        if number == DAMAGED:
            words, record = encoded.words.copy(), encoded.metadata[0]
            words[record.table_words + record.data_words // 2] ^= 0x5A5A5A5A
            encoded = replace(encoded, words=words)
        timeframes.append(CtfTimeframe(Timing(number), [encoded]))
    write_ctf(tmp_path / "ctf.root", timeframes)
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    (tmp_path / "sitecustomize.py").write_text(late_backend.IN_PLACE_OF_A_GPU)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(late_backend.__file__).parent}")
    return "cuda"


def test_long_and_short_timeframes_give_their_clusters_and_a_damaged_one_is_dropped(tmp_path, gpu_device, sources):
    reader = f"{READER} --ctf-input ctf.root --onlyDet TPC --skip-damaged-tf"
    log = succeed(tmp_path, f"{reader} | o2flow-tpc-reco-workflow {DECODE} --gpu-device {gpu_device} --run")

    assert log.count("columns that are left to the GPU") == 4
    assert re.search(r"got dropped starting at 3: cannot read timeframe 3 .* TPC, column qTotA: its stream", log)
    kept = [truth["the truth"] for number, (_, truth) in enumerate(sources) if number != DAMAGED]
    with ClusterFile(tmp_path / "tpc-native-clusters.root") as file:
        assert len(file) == len(kept)
        for entry, truth in enumerate(kept):
            assert file.read(entry)[0].message.tobytes() == truth.message.tobytes()


def test_clusters_that_nobody_takes_stay_on_the_gpu_and_damage_ends_the_run(tmp_path, gpu_device):
    reader = f"{READER} --ctf-input ctf.root --onlyDet TPC"
    log = fail(tmp_path, f"{reader} | o2flow-gpu-reco-workflow {DECODE} --gpu-device {gpu_device} --run")

    assert re.findall(r"Event has (\d+) TPC Clusters", log) == list(map(str, SIZES[:DAMAGED]))
    assert "download" not in log
    assert re.search(r"cannot read timeframe 3 .* TPC, column qTotA: its stream", log)
