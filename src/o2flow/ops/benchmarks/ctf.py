"""`o2flow-benchmark ctf`: times the entropy decoders and encoders in host memory, as their devices run them."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import processor_name
from o2flow.compute.host_memory import HostBuffer, TakeMemory
from o2flow.ctf.blocks import Coder, Storage
from o2flow.ctf.codec import Codec, make_dictionary
from o2flow.ctf.detectors import choose_detectors
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Encoded, Fields, Layout
from o2flow.ctf.its import ITS, ItsDecoder, ItsEncoder, its_columns
from o2flow.ctf.tpc import TPC, TpcDecoder, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.errors import UserError
from o2flow.its.records import Clusters
from o2flow.ops.benchmarks.timing import Figures, peak_host_mb
from o2flow.ops.benchmarks.workloads import its_workload, tpc_workload
from o2flow.threads import thread_count
from o2flow.tpc.codec.compressed import CompressedClusters

_LEAST_PASSES = 3

_Result = TypeVar("_Result")
Arrays = dict[str, NDArray[Any]]


class _Job(NamedTuple):
    encode: Callable[[TakeMemory], Encoded]
    decode: Callable[[Encoded, TakeMemory, Dictionary | None], Arrays]
    older: tuple[Encoded, Dictionary] | None  # to be decoded in place of what `encode` gives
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
    return _time_coders(clusters, compressed, options)


def _time_coders(its: Clusters | None, tpc: CompressedClusters | None, options: Mapping[str, Any]) -> Figures:
    """What is decoded must be the source. Only version 1.0 is written, so only its encoder is timed."""
    threads, is_current = options["threads"], options["ans_version"] == "1.0"
    codec, jobs = Codec(threads), {}
    if its:
        decode_its, encode_its = ItsDecoder(codec).decode, partial(ItsEncoder(codec).encode, its)
        older = None if is_current else _in_older_version(ITS, *its_columns(its))
        jobs["ITS"] = _Job(encode_its, lambda *job: vars(decode_its(*job)), older, vars(its), len(its.compact))
    if tpc:
        decode_tpc, timeframe = TpcDecoder(codec).decode, TpcTimeframe(tpc)
        jobs["TPC"] = _Job(
            lambda room: encode_tpc(codec, timeframe, take_memory=room),
            lambda *job: decode_tpc(*job).compressed.arrays,
            None if is_current else _in_older_version(TPC, *tpc_columns(timeframe)),
            tpc.arrays,
            tpc.header.clusters,
        )
    parts = {detector: _time(job, options["seconds"]) for detector, job in jobs.items()}
    totals = {name: sum(part[name] for part in parts.values()) for name in ("values", "bytes_in", "bytes_out")}
    if is_current:
        milliseconds = sum(part["encoder"]["ms_per_timeframe"] for part in parts.values())
        totals["encoder"] = _speed(totals["values"], milliseconds)
    return {
        **_speed(totals["values"], sum(part["ms_per_timeframe"] for part in parts.values())),
        "peak_memory_mb": round(peak_host_mb(), 1),
        **totals,
        **parts,
        "stage_ms": {detector: part["ms_per_timeframe"] for detector, part in parts.items()},
        "hardware": {"backend": f"CPU ({codec.backend.instructions}), {threads} thread(s)", "cpu": processor_name()},
    }


def _in_older_version(layout: Layout, fields: Fields, columns: Arrays) -> tuple[Encoded, Dictionary]:
    """With a dictionary, as in recorded data."""
    dictionary = make_dictionary(layout, fields, columns, 1)
    return Codec(thread_count()).encode(layout, fields, columns, Coder.ANS_0_1, dictionary), dictionary


def _passes(work: Callable[[TakeMemory], _Result], seconds: float) -> tuple[_Result, list[float]]:
    """The last result, and each pass's milliseconds."""
    room = HostBuffer().take
    times: list[float] = []
    result = work(room)  # builds its tables, and touches the memory
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_PASSES or time.perf_counter() < end:
        start = time.perf_counter()
        result = work(room)
        times.append(1000 * (time.perf_counter() - start))
    return result, times


def _time(job: _Job, seconds: float) -> Figures:
    encoded, encoder_times = (job.older[0], []) if job.older else _passes(job.encode, seconds)
    dictionary = job.older[1] if job.older else None
    decoded, times = _passes(lambda room: job.decode(encoded, room, dictionary), seconds)
    if wrong := [name for name, values in job.source.items() if not np.array_equal(decoded[name], values)]:
        raise UserError(f"the decoded {encoded.layout.detector} data differs from its source in {', '.join(wrong)}")
    values = sum(record.length for record in encoded.metadata)
    return {
        **_speed(values, statistics.median(times)),
        "passes": len(times),
        "clusters": job.clusters,
        "values": values,
        "rans_values": sum(record.length for record in encoded.metadata if record.storage == Storage.RANS),
        "bytes_in": encoded.words.nbytes,
        "bytes_out": sum(array.nbytes for array in decoded.values()),
        **({"encoder": _speed(values, statistics.median(encoder_times))} if encoder_times else {}),
    }


def _speed(values: int, milliseconds: float) -> dict[str, float]:
    return {"ms_per_timeframe": round(milliseconds, 3), "values_per_second": round(1000 * values / milliseconds)}
