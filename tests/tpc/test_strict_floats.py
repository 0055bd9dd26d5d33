"""The comparisons can fail: the same kernels, built with fused multiply-add, get clusters wrong."""

import ctypes
import platform
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from tpc_inputs import native_of

from o2flow.compute import gpu_source
from o2flow.compute.backend import Kernels
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuBackend
from o2flow.compute.host_memory import mapped_bytes
from o2flow.devices.tpc.decoder import DecoderDevice
from o2flow.devices.tpc.specs import DECODER
from o2flow.errors import UserError
from o2flow.messages.headers import Timing
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.codec.encoder import Encoder


def built_with(contraction, directory):
    """A CPU back end whose TPC decoder may use the processor's FMA instructions."""
    is_x86 = platform.machine() == "x86_64"
    if is_x86 and " fma " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a processor with FMA")
    options = ["-std=c++17", "-O2", "-fopenmp", "-shared", "-fPIC", f"-ffp-contract={contraction}", *["-mfma"] * is_x86]
    source, path = directory / "codec.cpp", directory / f"{contraction}.so"
    source.write_text('#include "tpc/codec/decode.h"\n#include "tpc/kernels/sort.h"\n')
    subprocess.run(["c++", *options, f"-I{gpu_source.ROOT}", source, "-o", path], check=True)
    backend, library = CpuBackend(2), ctypes.CDLL(path)
    backend._kernels["tpc"] = Kernels(library, backend._load("tpc", library))
    return backend


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    return built_with("fast", tmp_path_factory.mktemp("fused"))


@pytest.fixture(scope="module")
def compressed(simulated_tpc):
    return Encoder(CpuBackend(2)).encode(*simulated_tpc)


def wrong_clusters(backend, compressed, truth):
    return len(set(truth.clusters.tolist()) - set(Decoder(backend).decode(compressed)[0].clusters.tolist()))


def test_contraction_alone_makes_clusters_wrong(fused, compressed, simulated_tpc, tmp_path):
    assert wrong_clusters(built_with("off", tmp_path), compressed, simulated_tpc[0]) == 0
    assert wrong_clusters(fused, compressed, simulated_tpc[0]) > 100


def test_contraction_makes_clusters_wrong_on_the_gpu_too(gpu, compressed, simulated_tpc, monkeypatch):
    assert wrong_clusters(GpuBackend(gpu), compressed, simulated_tpc[0]) == 0
    monkeypatch.setitem(gpu_source._STRICT_FLOATS, gpu, ("--fmad=true" if gpu == "cuda" else "-ffp-contract=fast",))
    assert wrong_clusters(GpuBackend(gpu), compressed, simulated_tpc[0]) > 100


def test_verify_names_the_first_wrong_cluster(fused, compressed, simulated_tpc):
    options = {"gpu-device": None, "verify": True, "allow-dropped-clusters": False}
    context = SimpleNamespace(
        options=options,
        key_values={},
        output_memory=mapped_bytes,
        spec=DECODER,
        note_counts=lambda _: None,
        may_overlap=True,
        note_stage_times=lambda _: None,
        condition=lambda *_: None,
        clock=None,
    )
    inputs, truth = {"compressed": compressed.message}, simulated_tpc[0]
    assert (
        DecoderDevice(context, CpuBackend()).process(Timing(4), inputs)["native"].tobytes() == truth.message.tobytes()
    )
    with pytest.raises(UserError, match="Timeframe 4: --verify has failed") as error:
        DecoderDevice(context, fused).process(Timing(4), inputs)

    sector, row, cluster = map(int, re.search(r"sector (\d+), row (\d+), cluster (\d+)", str(error.value)).groups())
    first_wrong = (Decoder(fused).decode(compressed)[0].clusters != truth.clusters).argmax()
    assert truth.counts[: 152 * sector + row].sum() + cluster == first_wrong


def test_a_missing_cluster_is_a_difference():
    cluster = (0x02000005, 6, 7, 8, 9, 10)
    difference = first_difference({"A": native_of({155: [cluster]}), "B": native_of({155: [cluster] * 2})})
    assert difference == (
        "1 row(s) differ, first at sector 1, row 3, cluster 1: "
        "A has no more clusters; B has time 5, pad 6, widths 7 and 8, qMax 9, qTot 10, flags 2"
    )
