"""Brings staggered layers to the device, in frames that are common to all (common_frames.py)."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.slices import NO_SPARE_ROOM, Room
from o2flow.its.clustering.decoding import SpacePoints
from o2flow.its.clustering.inputs import ClusterInput, Reading
from o2flow.its.clustering.noise import Noise
from o2flow.its.clustering.repeats import find_repeats
from o2flow.its.common_frames import CommonFrames
from o2flow.its.frames import Readout
from o2flow.its.framing import Framing, clusters_in_no_frame
from o2flow.its.records import Clusters, Reconstruction, Records
from o2flow.its.report import Report
from o2flow.its.staggered import frames_by_layer
from o2flow.messages.table import Table


class StaggeredInput(ClusterInput):
    """Repeats are found in each layer's own frames: in the common ones, they may share a frame with their original."""

    needs_contributors = True

    def __init__(self, given: Clusters, first_orbit: int | None, reading: Reading) -> None:
        settings, to_host, n_layers = reading.settings, reading.backend.to_host, len(reading.settings.detector.layers)
        self._given = given = replace(given, compact=given.compact.moved(to_host), patterns=to_host(given.patterns))
        self._common = CommonFrames(given, reading.decoder.dictionary, reading.readout, n_layers, first_orbit)
        self._layers = frames_by_layer(given.frames, np.asarray(given.layer_starts), n_layers) * settings.drops_repeats
        self._first_orbit = first_orbit
        own_times = reading._replace(settings=replace(settings, drops_repeats=False), readout=Readout())
        super().__init__(self._common.clusters, first_orbit, own_times)
        self.plain_frame_length = None

    def upload(self, frames: range, room: Room = NO_SPARE_ROOM) -> tuple[SpacePoints, Hashable]:
        self.find_noise()
        return super().upload(frames, room)

    def find_noise(self) -> None:
        if self._noise:
            return
        is_repeat = self._find_repeats()
        super().find_noise()
        assert self._noise
        numbers = self._common.given_numbers()[self._framing.given_numbers(np.arange(self.clusters))]
        is_repeat[numbers[self._noise.flags != 0]] = 0
        self._noise = Noise(self._noise.flags | is_repeat[numbers], self._noise.sources, np.count_nonzero(is_repeat))

    def restored(self, result: Reconstruction, report: Report) -> tuple[Reconstruction, Report]:
        result, report = self._common.restore(*super().restored(result, report))
        return result, replace(report, in_no_frame=clusters_in_no_frame(self._given))

    def _find_repeats(self) -> NDArray[np.uint8]:
        """By given cluster."""
        compact, no_patterns = self._given.compact, self._given.patterns[:0]

        def gather(firsts: Records, ends: Records) -> tuple[Table, NDArray[np.uint8]]:
            return Table.joined([compact[:0], *map(compact.__getitem__, map(slice, firsts, ends))]), no_patterns

        flags = np.zeros(len(compact), np.uint8)
        for frames in self._layers:
            layer = Framing(Clusters(compact, no_patterns, frames), self._first_orbit, Readout(), False, gather)
            flags[layer.given_numbers(np.flatnonzero(find_repeats(self._backend_for_all(), self._decoder, layer)))] = 1
        return flags
