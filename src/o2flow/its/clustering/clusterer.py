"""The ITS clusterer: from digits, or from stored clusters, to O2's clusters, with masking and squashing.

Stored clusters are never spread into digits. Either kind of input becomes patches of pixels, those near each other in
space and time form groups, and each group is clustered alone: nearly all of them by a few operations on one word.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, sort_by_key
from o2flow.errors import UserError
from o2flow.its.clustering.digits import MAX_DIGITS, DictionaryShapes, Digits
from o2flow.its.clustering.frame_links import FrameLinks, link_frames, unlinked
from o2flow.its.clustering.patches import Patches, index_dictionary, load_patches
from o2flow.its.clustering.settings import ClustererSettings
from o2flow.its.frames import Readout
from o2flow.its.labels import ClusterLabels
from o2flow.its.records import COMPACT_CLUSTER, MAX_CLUSTERS, MAX_PATTERN_BYTES, Clusters, with_ranges
from o2flow.messages.table import Table, pitch_for

_NEW_CLUSTER = dtype_of("its::NewCluster")
_FRAMES_IN_STEP = constant("its::kFramesInStep")

Struct = dict[str, Any]


@dataclass(frozen=True)
class Clustered:
    clusters: Clusters
    labels: ClusterLabels | None
    huge_clusters: int  # They are cut into tiles, or dropped.
    stray_frames: int  # They get no record, and what they hold is left out, unless it is squashed.
    in_stray_frames: int  # Digits, or stored clusters.
    in_no_frame: int
    noisy_pixels: int

    def remarks(self, what: str, settings: ClustererSettings) -> dict[str, int]:
        """What a user should know of, and how often it has happened. `what` names the input's rows."""
        fate = "dropped" if settings.drops_huge_clusters else "cut into tiles"
        counts = {
            f"huge cluster(s), of more than 128 rows or columns, were {fate}": self.huge_clusters,
            "frame(s) that repeat or have an impossible time got no record": self.stray_frames,
            f"{what} in such frames were left out or squashed": self.in_stray_frames,
            f"{what} in no frame were left out": self.in_no_frame,
        }
        return {remark: count for remark, count in counts.items() if count}


class _Large(NamedTuple):
    clusters: Array
    count: Count | int
    drawn: Array


class Clusterer:
    """No state passes from one timeframe to the next. It waits for the device several times in each."""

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
        self._kernels = backend.kernels("its")
        self._outlines = index_dictionary(backend, shapes, uses_dictionary)
        self._noisy = backend.upload_lasting(np.zeros(0, np.uint64) if noisy_pixels is None else noisy_pixels)

    def run(
        self,
        source: Clusters | Digits,
        labels: ClusterLabels | None = None,
        first_orbit: int | None = None,
        take_memory: TakeMemory | None = None,
        keeps_frames: bool = False,
    ) -> Clustered:
        """The result is on the host. With `keeps_frames`, every frame keeps its record and is clustered by itself."""
        backend = self.backend
        with self.on_device(source, labels, first_orbit, keeps_frames) as made:
            rows, stream = made.clusters.compact, made.clusters.patterns
            sizes = {"compact": pitch_for(len(rows)) * COMPACT_CLUSTER.itemsize, "patterns": stream.size}
            room = take_arrays(take_memory or backend.host_bytes, {name: (size, "u1") for name, size in sizes.items()})
            compact = Table.empty(len(rows), COMPACT_CLUSTER, lambda _: room["compact"])
            backend.fetch_rows(rows, compact)
            backend.download_into(stream, room["patterns"])
        clusters = Clusters(compact, room["patterns"], made.clusters.frames, made.clusters.layer_starts)
        return Clustered(**vars(made) | {"clusters": clusters})

    @contextmanager
    def on_device(
        self,
        source: Clusters | Digits,
        labels: ClusterLabels | None = None,
        first_orbit: int | None = None,
        keeps_frames: bool = False,
    ) -> Iterator[Clustered]:
        """Its clusters and patterns lie on the device, for further stages, and last until the block ends."""
        rows = len(source.compact if isinstance(source, Clusters) else source.digits)
        if labels and (isinstance(source, Clusters) or not _fit(labels, rows)):
            raise UserError(f"the MC labels do not fit the {rows} digits: each needs a first label, in rising order")
        with self.backend.pool.level():
            patches = load_patches(self.backend, source, self._outlines)
            links = (
                unlinked(len(source.frames))
                if keeps_frames
                else link_frames(source.frames, source.layer_starts, self.settings, self._readout, first_orbit)
            )
            yield self._cluster(patches, links, labels, rows)

    def _cluster(self, patches: Patches, links: FrameLinks, labels: ClusterLabels | None, rows: int) -> Clustered:
        backend, count = self.backend, patches.patches.size
        chart = self._chart(patches, links)
        roots, groups = self._group(chart)
        tally = backend.zeros(1, dtype_of("its::ClustererTally"))
        bookings = {
            "counts": backend.zeros(count + 1, np.int32),
            "small": backend.empty(count, _NEW_CLUSTER),
            "homes": backend.upload(np.full(2 * rows if labels else 0, -1, np.int32)).view(dtype_of("its::DigitHome")),
        }
        large_groups = {
            "all": backend.empty(count, dtype_of("its::LargeGroup")),
            "long_ones": backend.empty(count // 2, np.int32),
            "tally": tally,
        }
        self._kernels.cluster_small_groups(
            count, chart, patches.pixels, roots, groups, self._noisy, bookings, large_groups
        )
        large = self._cluster_large_groups(chart, patches, links, groups, bookings, large_groups)
        clusters, placed = self._publish(chart, patches, links, bookings, large)
        frames, counted = patches.source.frames, backend.download(tally)[0]
        return Clustered(
            clusters,
            self._label(chart, bookings, placed, labels) if labels else None,
            huge_clusters=int(counted["huge_clusters"]),
            stray_frames=np.count_nonzero(links.strays),
            in_stray_frames=int(frames["count"][links.strays != 0].sum()),
            in_no_frame=rows - count,
            noisy_pixels=int(counted["noisy_pixels"]),
        )

    def _chart(self, patches: Patches, links: FrameLinks) -> Struct:
        """Lists each chip's frames, with their patches in order of column."""
        backend, kernels, count = self.backend, self._kernels, patches.patches.size
        heads = backend.empty(count + 1, np.int32)

        def count_chip_frames() -> NDArray[np.int32]:
            kernels.flag_chip_frames(count, patches.patches, heads, patches.check)
            return backend.fetch(exclusive_scan(backend, heads, count))

        total = count_chip_frames()
        if patches.verify(backend)["has_unordered_chips"]:
            kernels.sort_frames_patches(len(links.links), patches.frame_starts, patches.patches)
            total = count_chip_frames()
            backend.wait()
        chip_frames = int(total[0])
        chart = {
            "patches": patches.patches,
            "links": backend.upload(links.links),
            "frame_starts": patches.frame_starts,
            "heads": heads,
            "chip_frames": backend.empty(chip_frames + 1, dtype_of("its::ChipFrame")),
            "chips": backend.empty(chip_frames, np.uint16),
            "extents": backend.empty(count, np.uint16),
            "distance": self.settings.distance,
        }
        kernels.open_chip_frames(count + 1, chart)
        kernels.describe_chip_frames(chip_frames, chart)
        kernels.trace_chip_frames(chip_frames, chart)
        return chart

    def _group(self, chart: Struct) -> tuple[Array, Struct]:
        backend, kernels, count = self.backend, self._kernels, chart["patches"].size
        roots = backend.empty(count, np.int32)
        with backend.pool.level():
            joints = {"forest": backend.zeros(count, np.int32), "is_joined": backend.zeros(count, np.uint8)}
            crowded = backend.zeros(1, np.int32)
            kernels.join_patches(count, chart, joints, crowded)
            kernels.join_crowds(Count(crowded, count), chart, joints)
            kernels.name_groups(count, joints, roots)
        members, starts = sort_by_key(backend, roots, count, count)
        return roots, {"members": members, "starts": starts}

    def _cluster_large_groups(
        self, chart: Struct, patches: Patches, links: FrameLinks, groups: Struct, bookings: Struct, large: Struct
    ) -> _Large:
        backend, kernels, tally = self.backend, self._kernels, large["tally"]
        listed = backend.download(tally)[0]
        if (count := int(listed["large_pixels"])) > MAX_DIGITS:
            raise UserError(f"the timeframe has more than {count} pixels; the limit is {MAX_DIGITS}")
        pixels = backend.empty(count, dtype_of("its::GroupPixel"))
        table = {"groups": large["all"], "pixels": pixels, "slots": backend.zeros(2 * count, np.int32)}
        kernels.list_group_pixels(int(listed["large_groups"]), chart, patches.pixels, groups, self._noisy, table, tally)
        kernels.enter_pixels(count, table)
        if links.links["squash_depth"].any():
            self._squash(chart, table, large["long_ones"][: listed["long_groups"]])
        forest, boxes = backend.zeros(count, np.int32), backend.zeros(count, dtype_of("its::PixelBox"))
        kernels.sift_pixels(count, chart, table)
        kernels.join_pixels(count, table, 1, forest)
        kernels.box_pixels(count, pixels, forest, boxes)
        kernels.reserve_bitmaps(count, boxes, tally)
        drawn_bytes = int(backend.download(tally)[0]["drawn_bytes"])
        _check_result(0, drawn_bytes // 2)  # Tiles have room to spare.
        drawn, drops_huge = backend.zeros(drawn_bytes, np.uint8), int(self.settings.drops_huge_clusters)
        clusters = backend.empty(count, dtype_of("its::LargeCluster"))
        kernels.draw_pixels(count, pixels, forest, boxes, drawn.view(np.uint32), drops_huge, bookings["homes"])
        kernels.book_large_clusters(
            count, chart, self._outlines, pixels, boxes, drawn, drops_huge, bookings["counts"], clusters, tally
        )
        return _Large(clusters, Count(member_of(tally, "large_clusters"), count), drawn)

    def _squash(self, chart: Struct, table: Struct, long_groups: Array) -> None:
        """Moves each pixel into the frame that takes it."""
        backend, kernels, count = self.backend, self._kernels, table["pixels"].size
        with backend.pool.level():
            squashing = {"blobs": backend.zeros(count, np.int32), "steps": backend.zeros(count, np.int32)}
            kernels.join_pixels(count, table, self.settings.distance, squashing["blobs"])
            for age in range(1, _FRAMES_IN_STEP):
                kernels.squash_pixels(count, age, chart, table, squashing)
            kernels.squash_long_groups(long_groups.size, long_groups, chart, table, squashing)
            kernels.move_pixels(count, chart, table, squashing)
        backend.clear(table["slots"])
        kernels.enter_pixels(count, table)

    def _publish(
        self, chart: Struct, patches: Patches, links: FrameLinks, bookings: Struct, large: _Large
    ) -> tuple[Clusters, Array]:
        backend, kernels, starts = self.backend, self._kernels, bookings["counts"]
        exclusive_scan(backend, starts, patches.patches.size)
        new_starts = backend.empty(patches.frame_starts.size, np.int32)
        kernels.publish_frames(new_starts.size, patches.frame_starts, starts, new_starts)
        counts = np.diff(backend.download(new_starts))
        _check_result(count := int(counts.sum()), 0)
        placed, compact = backend.empty(count, _NEW_CLUSTER), backend.empty_table(count, COMPACT_CLUSTER)
        pattern_starts = backend.empty(count + 1, np.int32)
        kernels.place_small_clusters(patches.patches.size, bookings, placed)
        kernels.place_large_clusters(large.count, large.clusters, starts, placed)
        kernels.publish_clusters(chart["chips"].size, chart, self._outlines, starts, placed, compact, pattern_starts)
        _check_result(count, pattern_bytes := int(backend.download(exclusive_scan(backend, pattern_starts, count))[0]))
        stream = backend.empty(pattern_bytes, np.uint8)
        kernels.publish_patterns(count, placed, pattern_starts, large.drawn, stream)
        source, kept = patches.source, np.flatnonzero(links.links["is_kept"])
        layer_starts = source.layer_starts
        if layer_starts is not None:
            layer_starts = np.searchsorted(kept, layer_starts).astype(np.int32)
        frames = with_ranges(source.frames[kept], counts[kept])
        return Clusters(compact, stream, frames, layer_starts), placed  # type: ignore[arg-type]

    def _label(self, chart: Struct, bookings: Struct, placed: Array, labels: ClusterLabels) -> ClusterLabels:
        backend, kernels, homes = self.backend, self._kernels, bookings["homes"]
        clusters, first = backend.empty(homes.size, np.int32), backend.empty(placed.size + 1, np.int32)
        kernels.find_digits_clusters(homes.size, homes, chart, bookings["counts"], placed, clusters)
        members, starts = sort_by_key(backend, clusters, homes.size, placed.size)
        inputs = ({"members": members, "starts": starts}, backend.lend(labels.first), backend.lend(labels.labels))
        kernels.label_clusters(placed.size, *inputs, first, backend.empty(0, np.uint64))
        found = backend.empty(backend.download(exclusive_scan(backend, first, placed.size))[0], np.uint64)
        kernels.label_clusters(placed.size if found.size else 0, *inputs, first, found)
        return ClusterLabels(backend.fetch(first).view(np.uint32), backend.download(found))


def _fit(labels: ClusterLabels, digits: int) -> bool:
    first = labels.first
    return len(first) == digits + 1 and first[-1] <= len(labels.labels) and bool((first[1:] >= first[:-1]).all())


def _check_result(clusters: int, pattern_bytes: int) -> None:
    """A sum of sizes that has overflowed is negative."""
    if clusters > MAX_CLUSTERS or not 0 <= pattern_bytes <= MAX_PATTERN_BYTES:
        raise UserError(
            f"the timeframe gives more than {MAX_CLUSTERS} clusters or {MAX_PATTERN_BYTES} bytes of patterns"
        )
