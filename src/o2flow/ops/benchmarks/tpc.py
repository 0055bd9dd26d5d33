"""`o2flow-benchmark tpc`: times the decoder on a timeframe in host memory, as the decoder device runs it."""

from collections.abc import Mapping
from typing import Any

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.host_memory import TakeMemory, in_a_map
from o2flow.compute.overlap import Finish, Overlap
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.tpc.specs import DECODER, check_can_verify
from o2flow.errors import UserError
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.probe_workflows import command
from o2flow.ops.benchmarks.replay import Replay, benchmark_in_workflow
from o2flow.ops.benchmarks.timing import Figures, Outcome, benchmark
from o2flow.ops.benchmarks.workloads import tpc_workload
from o2flow.tpc.clusters import NativeClusters, first_difference
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.keys import THREADS_KEY


def benchmark_tpc(options: Mapping[str, Any]) -> Figures:
    backend = open_backend(BACKENDS[options["gpu_device"]], options["threads"] or 1)
    if options["verify"]:
        check_can_verify(BACKENDS[options["gpu_device"]])
    compressed, expected = tpc_workload(options["infile"], options["clusters"])
    if options["verify"]:
        expected["the CPU"] = Decoder(open_backend("cpu", all_cores())).decode(compressed)[0]
    figures = time_decoder(backend, compressed, expected, options["seconds"])
    if options["in_workflow"]:
        del backend, expected  # The device needs their memory.
        figures |= benchmark_in_workflow(_replay(options, compressed), figures, options["seconds"])
    return figures


def time_decoder(
    backend: Backend, compressed: CompressedClusters, expected: dict[str, NativeClusters], seconds: float
) -> Figures:
    """The result must equal each of `expected`."""
    message, header = in_a_map(compressed.message), compressed.header
    latest: list[NativeClusters] = []

    def start(decoder: Decoder) -> Finish[Outcome]:
        finish = decoder.start(CompressedClusters(message))

        def outcome(take_memory: TakeMemory) -> Outcome:
            native, report = finish(take_memory)
            latest[:] = [native]
            counts = {"clusters_in": header.clusters, "attached_clusters": header.attached, "tracks": header.tracks}
            counts |= {"clusters": len(native.clusters), "bytes_in": len(message), "bytes_out": len(native.message)}
            return Outcome(report.milliseconds, counts)

        return outcome

    figures = benchmark(Overlap(backend, Decoder), [start], seconds)
    for name, clusters in expected.items():
        if difference := first_difference({"the result": latest[0], name: clusters}):
            raise UserError(f"the decoded clusters are wrong: {difference}")
    return figures | {"identical_to": list(expected)}


def _replay(options: Mapping[str, Any], compressed: CompressedClusters) -> Replay:
    stage = command(
        "o2flow.workflows.tpc_reco:main",
        *("--input-type", "compressed-clusters", "--disable-root-input"),
        *("--output-type", "clusters", "--disable-root-output"),
        *("--gpu-device", options["gpu_device"], "--configKeyValues", f"{THREADS_KEY}={options['threads'] or 1}"),
    )
    return Replay(DECODER, stage, [{"compressed": compressed.message}], {"native": "bytes_out"})
