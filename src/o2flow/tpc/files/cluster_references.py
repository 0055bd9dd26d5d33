"""The lists of tracks' clusters, to and from their stored forms (cluster_references.h).

`row_counts` has the number of clusters in each row. Where it is None, indices count from the start of their rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import TakeMemory
from o2flow.errors import FormatError
from o2flow.messages.table import Table
from o2flow.threads import thread_count
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.codec.header import check_size
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TpcTracks

RowCounts = NDArray[Any] | None

_MOST_ON_O2_TRACK = 2**16 - 1


def check_lists(tracks: TpcTracks) -> None:
    """On the host. The tracks must share out their list of clusters, in their order."""
    first, counts = tracks.table["first_cluster"], tracks.table["clusters"]
    total = counts.sum(dtype=np.int64)
    if not total == len(tracks.clusters) == len(tracks.rows):
        raise FormatError(
            f"its tracks have {total} clusters, but list {len(tracks.clusters)} in {len(tracks.rows)} rows"
        )
    if (is_wrong := (counts < 1) | (first != starts_of(counts)[:-1])).any():
        track = is_wrong.argmax()
        raise FormatError(
            f"track {track} cannot have {counts[track]} clusters from place {first[track]} of the list on"
        )


def packed(tracks: TpcTracks, row_counts: RowCounts, take_memory: TakeMemory) -> tuple[NDArray[Any], NDArray[Any]]:
    """O2's ClusRefs, and where each track's part of it begins."""
    counts = tracks.table["clusters"]
    if (most := counts.max(initial=0)) > _MOST_ON_O2_TRACK:
        raise FormatError(f"a track has {most} clusters, and O2's classes hold {_MOST_ON_O2_TRACK}")
    starts = np.append(0, np.cumsum(_words_for(counts))).astype(np.uint32)
    words = take_memory(4 * int(starts[-1])).view(np.uint32)
    _run("pack_references", tracks, row_counts, first=starts, words=words)
    return words, starts[:-1]


def unpacked(table: Table, starts: NDArray[Any], words: NDArray[Any], row_counts: RowCounts) -> TpcTracks:
    """The table has the tracks' numbers of clusters, and gets their places."""
    sizes = _words_for(table["clusters"])
    if (is_beyond := starts + sizes > len(words)).any() or sizes.sum() > len(words):
        raise FormatError(f"the clusters of track {is_beyond.argmax()} lie beyond the {len(words)} words of ClusRefs")
    *_, total = places = starts_of(table["clusters"])
    table["first_cluster"] = places[:-1]
    check_lists(tracks := TpcTracks(table, np.empty(total, np.int32), np.empty(total, np.uint16)))
    _run("unpack_references", tracks, row_counts, first=starts.astype(np.uint32), words=words.astype(np.uint32))
    return tracks


def with_rows(table: Table, clusters: NDArray[np.int32], row_counts: NDArray[Any]) -> TpcTracks:
    check_lists(tracks := TpcTracks(table, clusters, np.empty(len(clusters), np.uint16)))
    _run("find_rows", tracks, row_counts)
    return tracks


def _words_for(counts: NDArray[np.int32]) -> NDArray[np.int64]:
    return (3 * counts.astype(np.int64) + 1) // 2


def _row_ranges(row_counts: RowCounts) -> dict[str, NDArray[np.int32]]:
    if row_counts is None:
        return {"first": np.zeros(ROWS, np.int32), "end": np.full(ROWS, 2**31 - 1, np.int32)}
    if len(row_counts) != ROWS:
        raise FormatError(f"it has the numbers of clusters in {len(row_counts)} rows, but the TPC has {ROWS}")
    check_size(int(row_counts.sum()))
    starts = starts_of(row_counts)
    return {"first": starts[:-1], "end": starts[1:]}


def _run(kernel: str, tracks: TpcTracks, row_counts: RowCounts, **references: NDArray[Any]) -> None:
    backend, table = CpuBackend(thread_count()), tracks.table
    lists = {"first": table["first_cluster"], "count": table["clusters"]}
    lists |= {"clusters": tracks.clusters, "rows": tracks.rows}
    structs = [
        {name: backend.lend(values) for name, values in struct.items()}
        for struct in (lists, _row_ranges(row_counts), references)
        if struct
    ]
    is_wrong = np.empty(len(table), np.uint8)
    getattr(backend.kernels("tpc"), kernel)(len(table), *structs, backend.stand_in(is_wrong))
    if is_wrong.any():
        raise FormatError(f"track {is_wrong.argmax()} has a cluster that the timeframe's rows do not have")
