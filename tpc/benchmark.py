"""Times the decoder on a timeframe in host memory, as the decoder device runs it."""

import time
from typing import Any

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import HostBuffer, map_of, mapped_bytes
from o2flow.compute.timing import Pass, benchmark
from o2flow.errors import UserError
from o2flow.tpc.clusters import NativeClusters, first_difference
from o2flow.tpc.compressed import CompressedClusters
from o2flow.tpc.decoder import Decoder


def benchmark_decoder(
    backend: Backend, compressed: CompressedClusters, expected: dict[str, NativeClusters], seconds: float
) -> dict[str, Any]:
    """The result must equal each of `expected`."""
    message = compressed.message
    if map_of(message) is None:  # A device gets its messages in memory maps.
        message = mapped_bytes(len(message))
        message[:] = compressed.message
    decoder, room, header = Decoder(backend), HostBuffer(), compressed.header
    latest: list[NativeClusters] = []

    def one_pass() -> Pass:
        start = time.perf_counter()
        native, report = decoder.decode(CompressedClusters(message), room.take)
        milliseconds = 1000 * (time.perf_counter() - start)
        latest[:] = [native]
        counts = {"clusters_in": header.clusters, "attached_clusters": header.attached, "tracks": header.tracks}
        counts |= {"clusters": len(native.clusters), "bytes_in": len(message), "bytes_out": len(native.message)}
        return Pass(milliseconds, report.milliseconds, dict(counts))

    figures = benchmark(backend, one_pass, seconds)
    for name, clusters in expected.items():
        if difference := first_difference({"the result": latest[0], name: clusters}):
            raise UserError(f"the decoded clusters are wrong: {difference}")
    return figures | {"identical_to": list(expected)}
