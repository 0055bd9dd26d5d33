"""The tracker with the chain behind it, on one back end. As a rule, both are one job and one recording."""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.chain import BarrelChain, Left, Products
from o2flow.barrel.frame_times import timed_frames
from o2flow.barrel.its_tracks import its_tracks
from o2flow.barrel.records import Tracks
from o2flow.barrel.settings import ChainSettings, Step
from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish
from o2flow.compute.parcel import Parcel
from o2flow.compute.timing import StageTimer
from o2flow.its.finding.track_fitter import FittedTracks
from o2flow.its.frames import Readout
from o2flow.its.records import ITS_LAYERS, TRACK, Clusters, Conditions, Reconstruction, Records
from o2flow.its.report import Report
from o2flow.its.seeding.dead_parts import SAMPLED_TRACKS, sampling_step
from o2flow.its.sequel import Stages
from o2flow.its.settings import Settings
from o2flow.its.tracker import Tracker
from o2flow.messages.table import Table


class _ChainAsSequel:
    def __init__(
        self, chain: BarrelChain, readout: Readout, first_orbit: int | None, wanted: Collection[str], wants_tracks: bool
    ) -> None:
        self._chain, self._readout, self._first_orbit, self._wanted = chain, readout, first_orbit, wanted
        self.wants_tracks = wants_tracks
        self.products: Products | None = None

    def load(self, frames: Records, frame_length: int, frame_room: int) -> tuple[Stages, Hashable]:
        self._timed = timed = timed_frames(frames, self._first_orbit, self._readout, frame_length)
        chain, middles = self._chain, np.zeros(frame_room, np.float32)
        middles[: len(frames)] = timed.clock.middles(timed.frames)
        middles[len(frames) :] = middles[: len(frames)].max(initial=0)
        uploaded = chain.backend.upload(middles)

        def stages(fitted: FittedTracks, timer: StageTimer) -> tuple[Left, Parcel]:
            tracks = its_tracks(chain.backend, fitted, uploaded, frame_length)
            return chain.launch(tracks, timer, chain.v0_room), _sampled(chain.backend, tracks, fitted.clusters)

        return stages, (frame_length, chain.v0_room)

    def sample(self, left: tuple[Left, Parcel], tracks: int) -> tuple[Table, NDArray[np.int32]]:
        states, clusters = left[1].download()
        rows = np.zeros(-(-tracks // sampling_step(tracks)), TRACK)
        rows["inner"] = states[: len(rows)]
        return Table.of(rows), clusters.reshape(SAMPLED_TRACKS, -1)[: len(rows)]

    def fetch(self, left: tuple[Left, Parcel], take_memory: TakeMemory, spare_bytes: int) -> NDArray[np.uint8] | None:
        fetched = self._chain.fetch(left[0], self._timed, self._wanted, take_memory, spare_bytes)
        self.products, spare = (None, None) if isinstance(fetched, int) else fetched
        return spare


def _sampled(backend: Backend, tracks: Tracks, clusters: Array) -> Parcel:
    layers = clusters.size // max(tracks.count.limit, 1) or ITS_LAYERS
    some = backend.zeros(SAMPLED_TRACKS, TRACK["inner"]), backend.zeros(SAMPLED_TRACKS * layers, np.int32)
    backend.kernels("barrel").sample_tracks(SAMPLED_TRACKS, tracks.states, tracks.count, clusters, layers, *some)
    return Parcel(backend, *some)


class ChainedTracker(Tracker):
    def __init__(self, backend: Backend, settings: Settings, following: ChainSettings) -> None:
        super().__init__(backend, settings)
        backend.kernels("barrel")
        self._following = following

    def set_conditions(self, conditions: Conditions) -> None:
        super().set_conditions(conditions)
        self._readout = Readout(self.settings.readout_keys, conditions.alpide_param or {})
        self._chain = BarrelChain(self.backend, self._following, conditions.bz, conditions.mean_vertex)

    def start_chain(
        self,
        clusters: Clusters,
        lists_contributors: bool,
        first_orbit: int | None,
        wanted: Collection[str],
        wants_tracks: bool = True,
    ) -> Finish[tuple[Reconstruction, Report, Products]]:
        """Only the `wanted` tables come down. Without `wants_tracks`, the tracks may be just a sample."""
        sequel = _ChainAsSequel(self._chain, self._readout, first_orbit, wanted, wants_tracks)
        finish = self.start(clusters, lists_contributors, first_orbit, sequel)

        def finish_chain(take_memory: TakeMemory) -> tuple[Reconstruction, Report, Products]:
            result, report = finish(take_memory)
            if sequel.products:
                times = {str(step): report.overall.milliseconds.pop(step, 0.0) for step in Step}
                return result, report, replace(sequel.products, milliseconds=times)
            length = report.frame_length.bc if report.frame_length else None
            timed = timed_frames(result.track_frames, first_orbit, self._readout, length)
            return result, report, self._chain.run(result, timed, wanted=wanted)

        return finish_chain
