"""Times the decoder on a timeframe in host memory, as the decoder device runs it."""

from typing import Any

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, in_a_map
from o2flow.compute.overlap import Finish, Overlap
from o2flow.errors import UserError
from o2flow.ops.benchmarks.timing import Outcome, benchmark
from o2flow.tpc.clusters import NativeClusters, first_difference
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.decoder import Decoder


def benchmark_decoder(
    backend: Backend, compressed: CompressedClusters, expected: dict[str, NativeClusters], seconds: float
) -> dict[str, Any]:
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
