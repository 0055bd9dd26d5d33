"""The clusterer's kernels in their order. Nothing here waits for the device.

Stored clusters are never spread into digits. Either kind of input becomes patches of pixels, those near each other in
space and time form groups, and each group is clustered alone: nearly all of them by a few operations on one word.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, sort_by_key
from o2flow.its.clustering.patches import Patches, rows_of
from o2flow.its.clustering.settings import ClustererSettings
from o2flow.its.records import COMPACT_CLUSTER, Records

_NEW_CLUSTER = dtype_of("its::NewCluster")
_FRAMES_IN_STEP = constant("its::kFramesInStep")

Struct = dict[str, Any]


class Room(NamedTuple):
    """For what only the device finds out. If any of it is too small, the result is incomplete."""

    large_pixels: int
    drawn_bytes: int
    pattern_bytes: int


@dataclass(frozen=True)
class NewClusters:
    """On the device."""

    chart: Struct
    placement: Struct  # Its `clusters` are the table, with room for more.
    frame_starts: Array  # By frame of the input, with one entry for the end.
    patterns: Array
    pattern_bytes: Array
    tally: Array
    homes: Array


class _Large(NamedTuple):
    clusters: Array
    drawn: Array


class Stages:
    def __init__(
        self, backend: Backend, settings: ClustererSettings, noisy: Array, patches: Patches, links: Records, room: Room
    ) -> None:
        self._backend, self._kernels, self._settings, self._noisy = backend, backend.kernels("its"), settings, noisy
        self._patches, self._room, self._count, self._most = patches, room, patches.count, patches.count.limit
        self._links = backend.lend_in_room(links, patches.frame_starts.size)
        self.squashes = bool(links["squash_depth"].any())
        self._outlines = patches.pixels["outlines"]

    def run(self, traces_digits: bool) -> NewClusters:
        """It can be recorded, unless it traces digits."""
        backend, count = self._backend, self._most
        self._patches.fill()
        self._tally = backend.zeros(1, dtype_of("its::ClustererTally"))
        digits = len(rows_of(self._patches.source)) if traces_digits else 0
        self._bookings = {
            "counts": backend.zeros(count + 1, np.int32),
            "small": backend.empty(count, _NEW_CLUSTER),
            "homes": backend.upload(np.full(2 * digits, -1, np.int32)).view(dtype_of("its::DigitHome")),
        }
        large = _Large(
            backend.empty(self._room.large_pixels, dtype_of("its::LargeCluster")),
            backend.zeros(self._room.drawn_bytes, np.uint8),
        )
        chart, chip_frames = self._make_chart()
        with backend.pool.level():
            roots, groups = self._group(chart)
            most = min(count, self._room.large_pixels)
            listed = {
                "all": backend.empty(most, dtype_of("its::LargeGroup")),
                "long_ones": backend.empty(most // 2, np.int32),
                "tally": self._tally,
                "pixel_room": self._room.large_pixels,
            }
            pixels = self._patches.pixels
            self._kernels.cluster_small_groups(
                self._count, chart, pixels, roots, groups, self._noisy, self._bookings, listed
            )
            self._cluster_large_groups(chart, groups, listed, large)
        return self._publish(chart, chip_frames, large)

    def _counted(self, name: str, array: Array) -> Count:
        return Count(member_of(self._tally, name), array.size)

    def _make_chart(self) -> tuple[Struct, Count]:
        """Lists each chip's frames, with their patches in order of column."""
        backend, kernels, count = self._backend, self._kernels, self._count
        most = count.limit
        heads = backend.empty(most + 1, np.int32)
        kernels.flag_chip_frames(count, self._patches.patches, heads)
        chip_frames = Count(exclusive_scan(backend, heads, count), most)
        chart = {
            "patches": self._patches.patches,
            "links": self._links,
            "frame_starts": self._patches.frame_starts,
            "heads": heads,
            "chip_frames": backend.empty(most + 1, dtype_of("its::ChipFrame")),
            "chips": backend.empty(most, np.uint16),
            "extra_widths": backend.zeros(most, np.int32),
            "is_unsorted": backend.zeros(most, np.uint8),
            "distance": self._settings.distance,
        }
        kernels.open_chip_frames(count, chart)
        kernels.describe_chip_frames(chip_frames, chart)
        kernels.trace_chip_frames(chip_frames, chart)
        return chart, chip_frames

    def _group(self, chart: Struct) -> tuple[Array, Struct]:
        backend, kernels, count = self._backend, self._kernels, self._count
        roots = backend.empty(most := count.limit, np.int32)
        with backend.pool.level():
            joints = {"forest": backend.zeros(most, np.int32), "is_joined": backend.zeros(most, np.uint8)}
            crowded = backend.zeros(1, np.int32)
            kernels.join_patches(count, chart, joints, crowded)
            kernels.join_crowds(Count(crowded, most), chart, joints)
            kernels.name_groups(count, joints, roots)
        members, starts = sort_by_key(backend, roots, count, most)
        return roots, {"members": members, "starts": starts}

    def _cluster_large_groups(self, chart: Struct, groups: Struct, listed: Struct, large: _Large) -> None:
        backend, kernels, tally, room = self._backend, self._kernels, self._tally, self._room.large_pixels
        pixels = backend.empty(room, dtype_of("its::GroupPixel"))
        table = {"groups": listed["all"], "pixels": pixels, "slots": backend.zeros(2 * room, np.int32)}
        count, sources = self._counted("large_pixels", pixels), (self._patches.pixels, groups, self._noisy)
        kernels.list_group_pixels(self._counted("large_groups", listed["all"]), chart, *sources, table, tally)
        kernels.enter_pixels(count, table)
        if self.squashes:
            self._squash(chart, table, count, listed["long_ones"])
        forest, boxes = backend.zeros(room, np.int32), backend.zeros(room, dtype_of("its::PixelBox"))
        kernels.sift_pixels(count, chart, table)
        kernels.join_pixels(count, table, forest)
        kernels.box_pixels(count, pixels, forest, boxes)
        kernels.reserve_bitmaps(count, boxes, large.drawn, int(self._settings.drops_huge_clusters), tally)
        drawing = (large.drawn.view(np.uint32), self._bookings["homes"])
        kernels.draw_pixels(count, self._patches.patches, pixels, forest, boxes, *drawing)
        booking = (self._bookings["counts"], large.clusters, tally)
        kernels.book_large_clusters(count, chart, self._outlines, pixels, boxes, large.drawn, *booking)

    def _squash(self, chart: Struct, table: Struct, count: Count, long_groups: Array) -> None:
        """Moves each pixel into the frame that takes it."""
        backend, kernels = self._backend, self._kernels
        with backend.pool.level():
            squashing = {"blobs": backend.zeros(count.limit, np.int32), "steps": backend.zeros(count.limit, np.int32)}
            kernels.join_blobs(count, table, self._settings.distance, squashing["blobs"])
            for age in range(1, _FRAMES_IN_STEP):
                kernels.squash_pixels(count, age, chart, table, squashing)
            kernels.squash_long_groups(self._counted("long_groups", long_groups), long_groups, chart, table, squashing)
            kernels.move_pixels(count, chart, table, squashing)
        backend.clear(table["slots"])
        kernels.enter_pixels(count, table)

    def _publish(self, chart: Struct, chip_frames: Count, large: _Large) -> NewClusters:
        backend, kernels, starts = self._backend, self._kernels, self._bookings["counts"]
        count = Count(exclusive_scan(backend, starts, self._count), most := self._most + large.clusters.size)
        frame_starts, sizes = (
            backend.empty(self._patches.frame_starts.size, np.int32),
            backend.empty(most + 1, np.int32),
        )
        placed, stream = backend.empty(most, _NEW_CLUSTER), backend.empty(self._room.pattern_bytes, np.uint8)
        placement = {"starts": starts, "placed": placed, "clusters": backend.empty_table(most, COMPACT_CLUSTER)}
        kernels.publish_frames(frame_starts.size, self._patches.frame_starts, starts, frame_starts)
        kernels.place_small_clusters(self._count, chart, self._bookings["small"], placement)
        kernels.place_large_clusters(self._counted("large_clusters", large.clusters), chart, large.clusters, placement)
        kernels.find_misplaced_clusters(count, chart, placement)
        kernels.sort_new_clusters(chip_frames, chart, placement)
        kernels.publish_clusters(count, placement, self._outlines, sizes)
        pattern_bytes = exclusive_scan(backend, sizes, count)
        kernels.publish_patterns(count, placed, sizes, large.drawn, stream)
        return NewClusters(chart, placement, frame_starts, stream, pattern_bytes, self._tally, self._bookings["homes"])
