"""The ITS clusterer: from digits, or from stored clusters, to O2's clusters. stages.py is the method."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.compute.jobs import Chain, Job, Runner
from o2flow.compute.memory import HEADROOM, Array
from o2flow.compute.overlap import Finish
from o2flow.compute.slices import Slice
from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.digit_labels import check_labels, label_clusters
from o2flow.its.clustering.digits import MAX_DIGITS, DictionaryShapes, Digits
from o2flow.its.clustering.frame_links import FrameLinks, link_frames, unlinked
from o2flow.its.clustering.patches import InputRoom, Patches, checked, index_dictionary, rows_of
from o2flow.its.clustering.settings import ClustererSettings
from o2flow.its.clustering.stages import NewClusters, Room, Stages
from o2flow.its.frames import Readout
from o2flow.its.records import COMPACT_CLUSTER, MAX_CLUSTERS, MAX_FRAMES, MAX_PATTERN_BYTES, Clusters, with_ranges
from o2flow.messages.table import Table, pitch_for

_MOST_ROOM = Room(MAX_DIGITS, MAX_PATTERN_BYTES, MAX_PATTERN_BYTES)
_MOST_INPUT = InputRoom(MAX_DIGITS, MAX_FRAMES, MAX_PATTERN_BYTES)


@dataclass(frozen=True)
class Clustered:
    clusters: Clusters
    labels: ClusterLabels | None
    noisy_pixels: int
    remarks: dict[str, int]  # What a user should know of, and how often it has happened.


class Clusterer:
    """From one timeframe to the next it remembers only how much room they need, which changes no result."""

    def __init__(
        self,
        backend: Backend,
        settings: ClustererSettings,
        shapes: DictionaryShapes,
        readout: Readout | None = None,
        uses_dictionary: bool = True,
        noisy_pixels: NDArray[np.uint64] | None = None,
    ) -> None:
        """Without `uses_dictionary`, the shapes only serve to read stored clusters. Noisy pixels are dropped."""
        self.backend, self.settings, self._readout = backend, settings, readout or Readout()
        self.outlines = index_dictionary(backend, shapes, uses_dictionary)
        self.noisy: Array = backend.upload_lasting(np.zeros(0, np.uint64) if noisy_pixels is None else noisy_pixels)
        self.room, self.input_room, self._runner = Room(0, 0, 0), InputRoom(), Runner(backend)

    def run(self, source: Clusters | Digits, labels: ClusterLabels | None = None) -> Clustered:
        return self.start(source, labels)(self.backend.host_bytes)

    def start(
        self, source: Clusters | Digits, labels: ClusterLabels | None = None, first_orbit: int | None = None
    ) -> Finish[Clustered]:
        """The clusters and their patterns will lie in the memory taken."""
        source = checked(source, first_orbit)
        if labels:
            check_labels(labels, source)
        links = link_frames(source.frames, source.layer_starts, self.settings, self._readout, first_orbit)
        return self._start(source, labels, links)

    def regroup(self, source: Clusters | Digits) -> Clustered:
        """Every frame keeps its record, whatever its time, and is clustered by itself."""
        return self._start(checked(source), None, unlinked(len(source.frames)))(self.backend.host_bytes)

    def _start(self, source: Clusters | Digits, labels: ClusterLabels | None, links: FrameLinks) -> Finish[Clustered]:
        rows = len(rows_of(source))
        self.make_room(Room(rows // (4 if isinstance(source, Clusters) else 16), rows // 8, rows // 8))
        if self.backend.can_record:
            sizes = (rows + 1, len(source.frames), (source.patterns.size if isinstance(source, Clusters) else 0) + 1)
            self.input_room = InputRoom(*map(_grown, self.input_room, sizes, _MOST_INPUT))
        finish = self._runner.start(_ClusteringJob(self, source, labels, links))
        return lambda take_memory: finish(take_memory) or self._start(source, labels, links)(take_memory)

    def make_room(self, needed: Room) -> bool:
        """Whether there was enough."""
        if any(not 0 <= size <= most for size, most in zip(needed, _MOST_ROOM, strict=True)):
            raise UserError(
                f"the timeframe has over {MAX_DIGITS} pixels, or gives {MAX_PATTERN_BYTES} bytes of patterns"
            )
        had, self.room = self.room, Room(*map(_grown, self.room, needed, _MOST_ROOM))
        return self.room == had


def _grown(room: int, size: int, most: int) -> int:
    return room if size <= room else min(int(size * HEADROOM), most)


class _ClusteringJob(Job[NewClusters, Clustered | None]):
    """It gives None if the room was too small."""

    def __init__(
        self, clusterer: Clusterer, source: Clusters | Digits, labels: ClusterLabels | None, links: FrameLinks
    ) -> None:
        self._clusterer, self._source, self._labels, self._links = clusterer, source, labels, links
        self._backend = clusterer.backend
        self._result: Clustered | None = None

    def load(self, piece: Slice) -> Chain[NewClusters]:
        own = self._clusterer
        self._patches = Patches(self._backend, self._source, own.outlines, own.input_room)
        stages = Stages(self._backend, own.settings, own.noisy, self._patches, self._links.links, own.room)
        key = (isinstance(self._source, Digits), own.input_room, own.room, stages.squashes)
        return Chain(partial(stages.run, self._labels is not None), None if self._labels else key)

    def collect(self, piece: Slice, output: NewClusters, take_memory: TakeMemory) -> None:
        backend = self._backend
        tally, pattern_bytes, starts = map(backend.fetch, (output.tally, output.pattern_bytes, output.frame_starts))
        self._patches.verify()
        needed = Room(int(tally["pixels_needed"][0]), int(tally["drawn_bytes_needed"][0]), int(pattern_bytes[0]))
        if (count := int(starts[-1])) > MAX_CLUSTERS:
            raise UserError(f"the timeframe gives {count} clusters; the limit is {MAX_CLUSTERS}")
        if self._clusterer.make_room(needed):
            self._result = Clustered(
                self._download(output, np.diff(starts), needed.pattern_bytes, take_memory),
                label_clusters(backend, output, count, self._labels) if self._labels else None,
                int(tally["noisy_pixels"][0]),
                self._remarks(int(tally["huge_clusters"][0])),
            )

    def _remarks(self, huge_clusters: int) -> dict[str, int]:
        source, is_stray = self._source, self._links.strays != 0
        rows = "digit(s)" if isinstance(source, Digits) else "stored cluster(s)"
        fate = "dropped" if self._clusterer.settings.drops_huge_clusters else "cut into tiles"
        counts = {
            f"huge cluster(s), of more than 128 rows or columns, were {fate}": huge_clusters,
            "frame(s) that repeat or have an impossible time got no record": is_stray.sum(),
            f"{rows} in such frames were left out or squashed": source.frames["count"][is_stray].sum(),
            f"{rows} in no frame were left out": len(rows_of(source)) - self._patches.size,
        }
        return {remark: int(count) for remark, count in counts.items() if count}

    def result(self) -> Clustered | None:
        return self._result

    def _download(
        self, output: NewClusters, counts: NDArray[np.int32], pattern_bytes: int, take_memory: TakeMemory
    ) -> Clusters:
        count, kept = int(counts.sum()), np.flatnonzero(self._links.links["is_kept"])
        sizes = {"compact": pitch_for(count) * COMPACT_CLUSTER.itemsize, "patterns": pattern_bytes}
        room = take_arrays(take_memory, {name: (size, np.uint8) for name, size in sizes.items()})
        compact = Table.empty(count, COMPACT_CLUSTER, lambda _: room["compact"])
        self._backend.fetch_rows(output.placement["clusters"][:count], compact)
        self._backend.download_into(output.patterns[:pattern_bytes], room["patterns"])
        layers = self._source.layer_starts
        layer_starts = None if layers is None else np.searchsorted(kept, layers).astype(np.int32)
        return Clusters(compact, room["patterns"], with_ranges(self._source.frames[kept], counts[kept]), layer_starts)
