"""The CTF files of the standard workloads. Their timeframes differ in content, but not in the work that they need."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from o2flow.ctf.codec import Codec
from o2flow.ctf.encoded import Share
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.its.records import NO_TOPOLOGY, Clusters, Records
from o2flow.machine import all_cores
from o2flow.messages.table import Table
from o2flow.ops.benchmarks.workloads import join_frames, read_timeframes, tpc_workload
from o2flow.simulation.run_conditions import timing_of

PBPB_COPIES = 4  # of the sample's frames, which make the standard timeframe
# Beam type: the sample, and the options of o2flow-benchmark that make the standard timeframe of it.
ITS_WORKLOADS = {"PbPb": ("pbpb", ["--repeat-frames", PBPB_COPIES]), "pp": ("pp", ["--max-tf", 1])}
_VARIANTS = 4
_SHAPES = [name + kind for name in ("qTot", "qMax", "sigmaPad", "sigmaTime") for kind in "AU"]


def write_inputs(samples: Path, conditions: Path, tpc_clusters: int, folder: Path) -> None:
    """its.root, pp.root, tpc.root and both.root if the TPC has clusters, and last the smaller sample.root."""
    codec, dictionary = Codec(all_cores()), ConditionsReader(f"file://{conditions}").at().dictionary
    (pbpb,), (pp,) = (read_timeframes(samples / name, 1) for name in ("pbpb", "pp"))
    its, light, small = (
        [encode_its(codec, each) for each in _rotated(clusters, copies, dictionary)]
        for clusters, copies in ((pbpb, PBPB_COPIES), (pp, 1), (pbpb, 1))
    )
    tpc = list(_tpc_variants(codec, tpc_clusters)) if tpc_clusters else []
    with_tpc = {"tpc": [tpc], "both": [its, tpc]} if tpc else {}
    for name, detectors in {"its": [its], "pp": [light], **with_tpc, "sample": [small]}.items():
        _write(folder / f"{name}.root", detectors)


def split_frames(clusters: Clusters, frames: int, dictionary: Records) -> tuple[Clusters, Clusters]:
    """The first so many frames, and the others."""
    count, end = clusters.frames["count"][:frames].sum(), 0
    shapes = clusters.compact["data"][:count] >> 19 & NO_TOPOLOGY
    for _ in range(count - (dictionary["is_group"][shapes[shapes != NO_TOPOLOGY]] == 0).sum()):
        end += 2 + (int(clusters.patterns[end : end + 2].prod()) + 7) // 8
    later = clusters.frames[frames:].copy()
    later["first"] -= count
    return (
        Clusters(Table.of(clusters.compact[:count]), clusters.patterns[:end], clusters.frames[:frames]),
        Clusters(Table.of(clusters.compact[count:]), clusters.patterns[end:], later),
    )


def _rotated(clusters: Clusters, copies: int, dictionary: Records) -> Iterator[Clusters]:
    """Each begins at another frame of the sample."""
    for number in range(_VARIANTS):
        first, others = split_frames(clusters, number * len(clusters.frames) // _VARIANTS, dictionary)
        yield join_frames([others, *[clusters] * (copies - 1), first], 1)


def _tpc_variants(codec: Codec, clusters: int) -> Iterator[Share]:
    """Simulating takes long. So charges and widths move on to other clusters, which changes their coded words."""
    compressed, _ = tpc_workload(None, clusters)
    for _ in range(_VARIANTS):
        yield encode_tpc(codec, TpcTimeframe(compressed))
        for name in _SHAPES:
            compressed.arrays[name][:] = np.roll(compressed.arrays[name], 1001)


def _write(path: Path, detectors: Sequence[Sequence[Share]]) -> None:
    entries = enumerate(zip(*detectors, strict=True))
    write_ctf(path, (CtfTimeframe(timing_of(number, 0), shares) for number, shares in entries))
