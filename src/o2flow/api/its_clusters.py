"""A timeframe of ITS clusters as plain columns, from a cluster file or a CTF file."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.api.arguments import column
from o2flow.api.ctf_files import ctf_timeframes
from o2flow.api.sources import ANY_CTF, Source, files_of, is_ctf
from o2flow.compute.backend import Backend
from o2flow.ctf.codec import Codec
from o2flow.ctf.its import ITS, ItsDecoder
from o2flow.errors import UserError
from o2flow.framework.planning.run_clock import make_run_clock
from o2flow.io.access import reading
from o2flow.its.clustering.inputs import frame_starts
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.frames import first_good_orbit
from o2flow.its.framing import check_ranges
from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    COMPACT_CLUSTER,
    FRAME,
    NO_TOPOLOGY,
    Clusters,
    cluster_fields,
    cluster_words,
    omit_absent,
    with_ranges,
)
from o2flow.messages.headers import NO_TIME, Timing
from o2flow.messages.table import Table

_FIRST_TIMEFRAME = Timing(0)


@dataclass(frozen=True, kw_only=True)
class ItsClusters:
    """One timeframe, in NumPy or CuPy arrays of any type that holds the values. The clusters lie frame by frame.

    chip, row, column, pattern_id: per cluster. The last is its entry in the cluster dictionary, or 2047 for none.
    patterns: the bytes of the pixel patterns that the dictionary does not give.
    frame_counts, frame_orbit, frame_bc: per readout frame, its number of clusters and its start.
    timing: which timeframe it is. Its `creation` chooses the conditions.
    frame_firsts: per readout frame, its first cluster. It is needed only if some clusters lie in no frame.
    layer_starts: if each layer has frames of its own, each layer's first frame, and the end.
    """

    chip: NDArray[Any]
    row: NDArray[Any]
    column: NDArray[Any]
    pattern_id: NDArray[Any]
    patterns: NDArray[Any]
    frame_counts: NDArray[Any]
    frame_orbit: NDArray[Any]
    frame_bc: NDArray[Any]
    timing: Timing = _FIRST_TIMEFRAME
    frame_firsts: NDArray[Any] | None = None
    layer_starts: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        omit_absent(self, "frame_firsts", "layer_starts")


def read_its_clusters(
    path: Source,
    *,
    start_time: int | None = None,
    start_orbit: int = 0,
    ctf_dict: str | os.PathLike[str] = "ccdb",
    conditions: str | os.PathLike[str] | None = None,
) -> Iterator[ItsClusters]:
    """Yield the timeframes of cluster files or CTFs, one at a time. Raises UserError for a bad file.

    path: a file, a CTF's URL, a pattern, a folder, a farm's directory, a text list, or a list of these.
    start_time, start_orbit: the time of an orbit, in ms since the epoch, as HBFUtils.startTime and orbitFirst give it.
        A cluster file has no time of its own, and needs one for conditions from a server. A CTF keeps its own.
    ctf_dict, conditions: for an older CTF, the file of its dictionary, or else the snapshots or server that have it.
    """
    clock = make_run_clock({"HBFUtils.startTime": str(start_time or NO_TIME), "HBFUtils.orbitFirst": str(start_orbit)})
    numbers = itertools.count()
    for name in files_of(path, CLUSTER_FILE_NAME, ANY_CTF):
        if is_ctf(name):
            for timing, clusters in ctf_timeframes(name, ITS, ItsDecoder(Codec()).decode, ctf_dict, conditions):
                yield unpacked(clusters, clock.with_time(timing))
            continue
        with ClusterFile(name) as file:
            for entry in range(len(file)):
                clusters = file.read(entry)
                with reading(f"entry {entry} of {name}"):
                    check_ranges(clusters.frames, len(clusters.compact))
                orbit = first_good_orbit(clusters.frames, clusters.layer_starts)
                yield unpacked(clusters, clock.timing(next(numbers), start_orbit if orbit is None else orbit))


def timing_of(clusters: ItsClusters) -> Timing:
    if not isinstance(clusters, ItsClusters):
        raise UserError(
            "the clusters must be those of one timeframe, such as next(read_its_clusters(path)), "
            f"not a {type(clusters).__name__}"
        )
    return clusters.timing


def unpacked(clusters: Clusters, timing: Timing) -> ItsClusters:
    rows, columns, pattern_ids = (field.astype(np.uint16) for field in cluster_fields(clusters.compact["data"]))
    frames, counts = clusters.frames, clusters.frames["count"]
    is_in_turn = (counts == 0) | (frames["first"] == np.cumsum(counts) - counts)
    return ItsClusters(
        chip=clusters.compact["chip"].copy(),
        row=rows,
        column=columns,
        pattern_id=pattern_ids,
        patterns=clusters.patterns.copy(),
        frame_counts=counts.copy(),
        frame_orbit=frames["orbit"].copy(),
        frame_bc=frames["bc"].astype(np.uint16),
        timing=timing,
        frame_firsts=None if is_in_turn.all() and counts.sum() == len(rows) else frames["first"].copy(),
        layer_starts=clusters.layer_starts,
    )


def packed(clusters: ItsClusters, backend: Backend) -> Clusters:
    """If `chip` lies on the back end's GPU, the clusters are checked and packed there."""
    library = backend.library_for(clusters.chip)
    own_column = partial(column, library=library)
    chip, counts = own_column("chip", clusters.chip, "u2"), column("frame_counts", clusters.frame_counts, "i4")
    compact = Table.empty(len(chip), COMPACT_CLUSTER, partial(library.empty, dtype=np.uint8))
    compact["chip"] = chip
    compact["data"] = cluster_words(
        own_column("row", clusters.row, "u4", len(chip), below=CHIP_ROWS),
        own_column("column", clusters.column, "u4", len(chip), below=CHIP_COLUMNS),
        own_column("pattern_id", clusters.pattern_id, "u4", len(chip), below=NO_TOPOLOGY + 1),
    )
    frames = with_ranges(np.zeros(len(counts), FRAME), counts)
    frames["orbit"] = column("frame_orbit", clusters.frame_orbit, "u4", len(counts))
    frames["bc"] = column("frame_bc", clusters.frame_bc, "u2", len(counts))
    if clusters.frame_firsts is None:
        frame_starts(frames, len(chip))  # Counts that do not add up are then a mistake.
    else:
        frames["first"] = column("frame_firsts", clusters.frame_firsts, "i4", len(counts))
    layer_starts = None if clusters.layer_starts is None else column("layer_starts", clusters.layer_starts, "i4")
    return Clusters(compact, own_column("patterns", clusters.patterns, "u1"), frames, layer_starts)
