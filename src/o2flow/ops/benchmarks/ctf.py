"""`o2flow-benchmark ctf`: times the entropy decoders on timeframes in host memory, as their devices run them."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import processor_name
from o2flow.compute.host_memory import HostBuffer, TakeMemory
from o2flow.ctf.blocks import Coder, Storage
from o2flow.ctf.codec import Codec, make_dictionary
from o2flow.ctf.detectors import choose_detectors
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Encoded, Fields, Layout
from o2flow.ctf.its import ITS, ItsDecoder, its_columns
from o2flow.ctf.tpc import TPC, TpcDecoder, TpcTimeframe, tpc_columns
from o2flow.errors import UserError
from o2flow.its.records import Clusters
from o2flow.ops.benchmarks.timing import Figures, peak_host_mb
from o2flow.ops.benchmarks.workloads import its_workload, tpc_workload
from o2flow.threads import thread_count
from o2flow.tpc.codec.compressed import CompressedClusters

_LEAST_PASSES = 3

Arrays = dict[str, NDArray[Any]]


class _Job(NamedTuple):
    encoded: Encoded
    dictionary: Dictionary | None
    decode: Callable[[Encoded, TakeMemory, Dictionary | None], Arrays]
    source: Arrays
    clusters: int


def benchmark_ctf(options: Mapping[str, Any]) -> Figures:
    detectors = choose_detectors(options["detectors"], "none")
    its_options = ("input_dir", "max_tf", "repeat_frames")
    for detector, names in {"ITS": its_options, "TPC": ("clusters", "infile")}.items():
        if detector not in detectors and (given := [name for name in names if options[name] is not None]):
            raise UserError(f"--{given[0].replace('_', '-')} belongs to the {detector}, which --onlyDet leaves out")
    clusters = its_workload(*(options[name] for name in its_options)) if "ITS" in detectors else None
    compressed = tpc_workload(options["infile"], options["clusters"])[0] if "TPC" in detectors else None
    return _time_decoders(clusters, compressed, options)


def _time_decoders(its: Clusters | None, tpc: CompressedClusters | None, options: Mapping[str, Any]) -> Figures:
    """Encodes the timeframes, and times their decoding, whose result must be the source."""
    threads, coder = options["threads"], Coder.ANS_1_0 if options["ans_version"] == "1.0" else Coder.ANS_0_1
    encoder, codec, jobs = Codec(thread_count()), Codec(threads), {}

    def encode(layout: Layout, fields: Fields, columns: Arrays) -> tuple[Encoded, Dictionary | None]:
        """Version 0.1 takes a dictionary, as in recorded data."""
        dictionary = make_dictionary(layout, fields, columns, 1) if coder == Coder.ANS_0_1 else None
        return encoder.encode(layout, fields, columns, coder, dictionary), dictionary

    if its:
        decode_its, encoded = ItsDecoder(codec).decode, encode(ITS, *its_columns(its))
        jobs["ITS"] = _Job(*encoded, lambda *job: vars(decode_its(*job)), vars(its), len(its.compact))
    if tpc:
        decode_tpc, encoded = TpcDecoder(codec).decode, encode(TPC, *tpc_columns(TpcTimeframe(tpc)))
        jobs["TPC"] = _Job(*encoded, lambda *job: decode_tpc(*job).compressed.arrays, tpc.arrays, tpc.header.clusters)
    parts = {detector: _time(job, options["seconds"]) for detector, job in jobs.items()}
    totals = {name: sum(part[name] for part in parts.values()) for name in ("values", "bytes_in", "bytes_out")}
    return {
        **_speed(totals["values"], sum(part["ms_per_timeframe"] for part in parts.values())),
        "peak_memory_mb": round(peak_host_mb(), 1),
        **totals,
        **parts,
        "stage_ms": {detector: part["ms_per_timeframe"] for detector, part in parts.items()},
        "hardware": {"backend": f"CPU ({codec.backend.instructions}), {threads} thread(s)", "cpu": processor_name()},
    }


def _time(job: _Job, seconds: float) -> Figures:
    room = HostBuffer().take
    times: list[float] = []
    decoded = job.decode(job.encoded, room, job.dictionary)  # builds its tables, and touches the memory
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_PASSES or time.perf_counter() < end:
        start = time.perf_counter()
        decoded = job.decode(job.encoded, room, job.dictionary)
        times.append(1000 * (time.perf_counter() - start))
    if wrong := [name for name, values in job.source.items() if not np.array_equal(decoded[name], values)]:
        raise UserError(f"the decoded {job.encoded.layout.detector} data differs from its source in {', '.join(wrong)}")
    values = sum(record.length for record in job.encoded.metadata)
    return {
        **_speed(values, statistics.median(times)),
        "passes": len(times),
        "clusters": job.clusters,
        "values": values,
        "rans_values": sum(record.length for record in job.encoded.metadata if record.storage == Storage.RANS),
        "bytes_in": job.encoded.words.nbytes,
        "bytes_out": sum(array.nbytes for array in decoded.values()),
    }


def _speed(values: int, milliseconds: float) -> dict[str, float]:
    return {"ms_per_timeframe": round(milliseconds, 3), "values_per_second": round(1000 * values / milliseconds)}
