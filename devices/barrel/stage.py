"""primary-vertexing, secondary-vertexing and aod-producer-workflow: one stage of the chain, on tracks from the host."""

from functools import lru_cache
from typing import Any

from numpy.typing import DTypeLike

from o2flow.barrel.chain import BarrelChain, Products
from o2flow.barrel.checks import check_origins, check_tracks
from o2flow.barrel.frame_times import TimedFrames, timed_frames
from o2flow.compute.backends import open_backend
from o2flow.compute.gpu import GpuChoice
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.devices.barrel.chain_outputs import ChainOutputs
from o2flow.devices.barrel.messages import vertexing_of
from o2flow.devices.barrel.vertexing_specs import THREADS, stage_settings, steps_of
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.options import BACKENDS, GPU_DEVICE
from o2flow.devices.its.conditions import CONDITION_PARSERS
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Drop, Processor
from o2flow.framework.log import log
from o2flow.its.frames import BC_PER_ORBIT, Readout
from o2flow.its.records import FRAME, TRACK, VERTEX, Annotations, MeanVertex, Reconstruction
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

_LAYOUTS: dict[str, DTypeLike] = {
    "tracks": TRACK,
    "track_frames": FRAME,
    "frame_flags": "u1",
    "frame_length": "i4",
    "frame_bias": "i4",
}
_PARSERS = CONDITION_PARSERS | {"field": CONDITION_PARSERS["bz"]}
_STRONGEST_FIELD = 100  # kG


class StageDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        self._settings = settings = stage_settings(steps_of(context.spec), options, context.key_values)
        name, threads = BACKENDS[options[GPU_DEVICE.name] or "cpu"], options[THREADS.name] or 1
        self._backend = open_backend(name, threads, settings.its.memory_limit, GpuChoice(context.lane))
        for folder in ("compute", "barrel"):  # Compiles them now, not inside the first timeframe.
            self._backend.kernels(folder)
        self._outputs = ChainOutputs(context, settings, f"on {self._backend.description}")
        self._mean_vertex: MeanVertex | None = None
        self._chain_for = lru_cache(1)(self._make_chain)
        self._parsed = lru_cache(2)(lambda binding, content: _PARSERS[binding](content))

    def update_condition(self, binding: str, content: bytes) -> None:
        self._mean_vertex = CONDITION_PARSERS[binding](content)

    def drop_condition(self, binding: str) -> None:
        self._mean_vertex = None

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, _LAYOUTS)
            bz, frames, flags = self._field(timing, inputs), inputs["track_frames"], inputs.get("frame_flags")
            if flags is not None and len(flags) != len(frames):
                raise UserError(f"it has {len(flags)} flags for {len(frames)} readout frames")
            try:
                if not self._context.why_dropped and not Annotations(frame_flags=flags).is_dropped:
                    return self._outputs.of(self._run(timing, inputs, bz), bz, flags)
                why = self._context.why_dropped or "the tracker has dropped it"
            except RefusedTimeframeError as error:
                if not self._settings.its.drops_failed_timeframes:
                    raise
                log.error("Timeframe %d: %s ...Dropping Timeframe...", timing.tf_counter, why := str(error))
        raise Drop(why, self._outputs.stand_in(timing, bz, len(inputs["tracks"])))

    def _run(self, timing: Timing, inputs: Arrays, bz: float) -> Products:
        tracks, clusters, frames = Table.of(inputs["tracks"]), inputs["track_clusters"], inputs["track_frames"]
        check_tracks(tracks, clusters, frames)
        given = vertexing_of(inputs, len(tracks))
        if given and given.v0s is not None:
            check_origins(given.v0s, tracks, given.collisions)
        result = Reconstruction(tracks, clusters, frames, Table.empty(0, VERTEX), frames[:0])
        chain, timed = self._chain_for(bz, self._mean_vertex), self._timed(timing, inputs)
        return chain.run(result, timed, given, self._outputs.wanted, self._context.output_memory)

    def _make_chain(self, bz: float, mean_vertex: MeanVertex | None) -> BarrelChain:
        self._outputs.take_field(bz)
        return BarrelChain(self._backend, self._settings, bz, mean_vertex)

    def _field(self, timing: Timing, inputs: Arrays) -> float:
        """The one in which the tracks were fitted."""
        if (bz := _single(inputs, "bz", -_STRONGEST_FIELD, _STRONGEST_FIELD)) is None:
            bz = self._condition("field", timing)
        if bz is None:
            raise UserError("its tracks do not tell their field, and the conditions have no GLO/Config/GRPMagField")
        return float(bz)

    def _timed(self, timing: Timing, inputs: Arrays) -> TimedFrames:
        """What the tracker has noted holds, but for a bias that a key gives."""
        keys = self._settings.its.readout_keys
        length = _single(inputs, "frame_length", 1, BC_PER_ORBIT)
        bias = _single(inputs, "frame_bias", -BC_PER_ORBIT, BC_PER_ORBIT)
        if length and bias is not None and not any("Bias" in key for key in keys):
            stored = {"roFrameBiasInBC": bias}
        else:
            stored = self._condition("alpide_param", timing) or {}
        return timed_frames(inputs["track_frames"], timing.first_orbit, Readout(keys, stored), length)

    def _condition(self, binding: str, timing: Timing) -> Any:
        content = self._context.condition(binding, timing)
        return None if content is None else self._parsed(binding, content)

    def finish(self) -> None:
        self._outputs.finish()


def _single(inputs: Arrays, binding: str, low: float, high: float) -> Any:
    if (values := inputs.get(binding)) is None:
        return None
    if values.shape != (1,) or values.dtype.kind not in "if" or not low <= values[0] <= high:
        raise UserError(f"the input {binding} must be one number from {low} to {high}, not {values.ravel()[:3]}")
    return values[0].item()
