"""A timeframe of TPC clusters as plain columns, and the files of both forms."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.api.arguments import column
from o2flow.api.ctf_files import ctf_timeframes
from o2flow.api.sources import ANY_CTF, Source, files_of, is_ctf
from o2flow.compute.backend import Backend
from o2flow.ctf.codec import Codec
from o2flow.ctf.tpc import TPC, TpcDecoder
from o2flow.errors import UserError
from o2flow.framework.planning.run_clock import make_run_clock
from o2flow.messages.arrays import on_host
from o2flow.messages.headers import NO_TIME, Timing
from o2flow.threads import thread_count
from o2flow.tpc.clusters import CLUSTER, FIRST_SATURATED_Q_TOT, TRACK_COLUMNS, ClustersByRow, NativeClusters, Tracks
from o2flow.tpc.codec.compressed import COUNTS, CompressedArrays, CompressedClusters, checked_array
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.header import Header, check_members, check_size
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, open_compressed
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR, SECTORS

FIRST_TIMEFRAME = Timing(0)
Timings = Callable[[Timing | None], Timing]  # from the one that a file has stored, if any

_MEMBERS = {
    "time_flags": "timeFlagsPacked",
    "pad": "padPacked",
    "sigma_time": "sigmaTimePacked",
    "sigma_pad": "sigmaPadPacked",
    "q_max": "qMax",
    "q_tot": "qTot",
}


@dataclass(frozen=True, kw_only=True)
class TpcTracks:
    """The tracks that the encoder follows, to store their clusters in fewer bits.

    q2pt, lengths: per track, q/pT in c/GeV and its number of clusters.
    clusters: track after track, normally from the inside out: indices into the timeframe's clusters.
    legs: for each of those, a number that changes where a looper turns.
    """

    q2pt: NDArray[Any]
    lengths: NDArray[Any]
    clusters: NDArray[Any]
    legs: NDArray[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class TpcClusters:
    """One timeframe, in NumPy or CuPy arrays of any type that holds the values. The clusters lie row by row.

    counts: [36, 152], the clusters in each sector and pad row.
    time_flags: per cluster, the time in 1/64 time bin in bits 0 to 23, and the flags in 24 to 31.
    pad, sigma_time, sigma_pad: in 1/64 pad, 1/32 time bin and 1/32 pad.
    q_max, q_tot: the peak and the total charge. See `is_saturated`.
    bz, max_time_bin: the field in kG, and the last time bin or 0 for triggered data. Tracks need both.
    tracks: for the encoder. The decoder gives none.
    timing: which timeframe it is. Its `creation` chooses the conditions.
    """

    counts: NDArray[Any]
    time_flags: NDArray[Any]
    pad: NDArray[Any]
    sigma_time: NDArray[Any]
    sigma_pad: NDArray[Any]
    q_max: NDArray[Any]
    q_tot: NDArray[Any]
    bz: float | None = None
    max_time_bin: int | None = None
    tracks: TpcTracks | None = None
    timing: Timing = FIRST_TIMEFRAME

    @property
    def is_saturated(self) -> NDArray[Any]:
        """Per cluster of data since June 2026: whether it stands for a signal that has saturated the electronics.

        Its q_tot is then no charge and its sigma_time no width, but words that O2 has packed. They stay as they are.
        """
        is_saturated: NDArray[Any] = self.q_tot >= FIRST_SATURATED_Q_TOT
        return is_saturated


class _Members(dict[str, NDArray[Any]]):
    """Of compressed clusters. The timing is no key, so that they can be saved as they are."""

    timing: Timing


def read_tpc_clusters(
    path: Source, *, treename: str = "tpcrec", start_time: int | None = None, start_orbit: int = 0
) -> Iterator[TpcClusters]:
    """Yield the timeframes of files of decoded clusters, of either layout or O2's own, with any tracks that they have.

    path: a file, a pattern, a folder, a farm's directory, a text list, or a list of these.
    start_time, start_orbit: as for read_its_clusters. Each timeframe is taken to have 128 orbits.

    Raises UserError for a bad file.
    """
    timings = timings_from(start_time, start_orbit)
    for name in files_of(path, CLUSTER_FILE_NAME):
        with ClusterFile(name, treename) as file:
            for entry in range(len(file)):
                native, tracks = file.read(entry)
                yield as_columns(native, timings(None), TpcTracks(**vars(tracks)) if file.has_tracks else None)


def read_tpc_compressed(
    path: Source,
    *,
    treename: str = "tpcrec",
    ctf_dict: str | os.PathLike[str] = "ccdb",
    conditions: str | os.PathLike[str] | None = None,
    start_time: int | None = None,
    start_orbit: int = 0,
) -> Iterator[dict[str, NDArray[Any]]]:
    """Yield the timeframes of ROOT, .npz or .flat files of compressed clusters, or of CTFs.

    Each has O2's 8 header fields and 23 arrays, by O2's names. Raises UserError for a bad file.

    path: a file, a CTF's URL, a pattern, a folder, a farm's directory, a text list, or a list of these.
    ctf_dict, conditions: for an older CTF, the file of its dictionary, or else the snapshots or server that have it.
    start_time, start_orbit: as for read_tpc_clusters. The decoder and the tracker take each result's `timing`.
    """
    timings = timings_from(start_time, start_orbit)
    for name in files_of(path, COMPRESSED_FILE_NAME, ANY_CTF):
        for timing, compressed in compressed_timeframes(name, treename, timings, ctf_dict, conditions):
            members = _Members(compressed.members())
            members.timing = timing
            yield members


def timings_from(start_time: int | None, start_orbit: int) -> Timings:
    """As a workflow's readers give them."""
    clock = make_run_clock({"HBFUtils.startTime": str(start_time or NO_TIME), "HBFUtils.orbitFirst": str(start_orbit)})
    nominal = (clock.timing(number, clock.nominal_orbit(number)) for number in itertools.count())
    return lambda stored: clock.with_time(stored) if stored else next(nominal)


def compressed_timeframes(
    name: str,
    treename: str,
    timings: Timings,
    ctf_dict: str | os.PathLike[str],
    conditions: str | os.PathLike[str] | None,
) -> Iterator[tuple[Timing, CompressedClusters]]:
    if is_ctf(name):
        decode = TpcDecoder(Codec(thread_count())).decode
        for timing, (compressed, _) in ctf_timeframes(name, TPC, decode, ctf_dict, conditions):
            yield timings(timing), compressed
        return
    with open_compressed(name, treename) as file:
        for entry in range(len(file)):
            yield timings(None), file.read(entry)


def as_columns(
    native: NativeClusters, timing: Timing = FIRST_TIMEFRAME, tracks: TpcTracks | None = None
) -> TpcClusters:
    """They are views of the message."""
    conditions = native.conditions
    return TpcClusters(
        counts=native.counts.reshape(SECTORS, ROWS_PER_SECTOR),
        **{name: native.clusters[member] for name, member in _MEMBERS.items()},
        bz=None if conditions.bz == NOT_RECORDED else conditions.bz,
        max_time_bin=None if conditions.max_time_bin == NOT_RECORDED else conditions.max_time_bin,
        tracks=tracks,
        timing=timing,
    )


def as_records(clusters: TpcClusters, backend: Backend) -> ClustersByRow:
    """If `time_flags` lies on the back end's GPU, the clusters are checked and joined there."""
    if (counts := on_host(clusters.counts)).shape not in ((SECTORS, ROWS_PER_SECTOR), (ROWS,)):
        raise UserError(f"counts must have the shape ({SECTORS}, {ROWS_PER_SECTOR}), not {counts.shape}")
    counts = column("counts", counts.ravel(), np.uint32)
    check_size(total := int(counts.sum()))
    bz, last_bin = (NOT_RECORDED if value is None else value for value in (clusters.bz, clusters.max_time_bin))
    conditions = Conditions(column("bz", [bz], np.float64).item(), column("max_time_bin", [last_bin], np.int32).item())
    library = backend.library_for(clusters.time_flags)
    records = library.empty((total, CLUSTER.itemsize), np.uint8)  # CuPy cannot fill the fields of records.
    for name, member in _MEMBERS.items():
        dtype, offset = CLUSTER.fields[member][:2]  # type: ignore[index]
        values = column(name, getattr(clusters, name), dtype, total, library=library)
        records.view(dtype)[:, offset // dtype.itemsize] = values
    return ClustersByRow(counts, records.reshape(-1), conditions)


def as_compressed(members: Mapping[str, Any], backend: Backend) -> CompressedArrays:
    check_members(members)
    header, arrays = Header.from_members(lambda name: on_host(members[name])), {}
    for name, length in header.lengths().items():
        stays_on_gpu = name not in COUNTS and backend.library_for(members[name]) is not np
        arrays[name] = checked_array(name, members[name] if stays_on_gpu else on_host(members[name]), length)
    return CompressedArrays(header, arrays)


def as_tracks(tracks: TpcTracks | None) -> Tracks:
    if tracks is None:
        return Tracks()
    legs = np.zeros(len(tracks.clusters), np.uint8) if tracks.legs is None else tracks.legs
    given = vars(tracks) | {"legs": legs}
    return Tracks(**{name: column(f"tracks.{name}", given[name], dtype) for name, dtype in TRACK_COLUMNS.items()})
