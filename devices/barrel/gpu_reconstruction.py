"""gpu-reconstruction: the TPC's codec and tracking and the ITS's tracking in turn, on one back end and pool."""

from collections.abc import Callable
from functools import partial

from o2flow.devices.barrel.specs import hosts_its, shared_backend
from o2flow.devices.its.tracker import TrackerDevice
from o2flow.devices.tpc import specs as tpc
from o2flow.devices.tpc.decoder import DecoderDevice
from o2flow.devices.tpc.encoder import EncoderDevice
from o2flow.devices.tpc.tracker import TrackerDevice as TpcTrackerDevice
from o2flow.framework.device import Arrays, Context, Drop, OverlappingProcessor, Processor
from o2flow.framework.log import log
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend


class GpuReconstruction(OverlappingProcessor):
    def __init__(self, context: Context) -> None:
        self._backend = backend = open_tpc_backend(shared_backend(context.options, context.key_values), context.lane)
        self._others: list[Processor] = []
        self._first: OverlappingProcessor | None = None
        if tpc.tracks(context.spec):
            self._first = TpcTrackerDevice(context, backend)
        elif tpc.decodes(context.options):
            self._first = DecoderDevice(context, backend)
        elif tpc.encodes(context.spec):
            self._others.append(EncoderDevice(context, backend))
        if hosts_its(context.options):
            self._tracker = TrackerDevice(context, backend)
            self._others.append(self._tracker)

    def update_condition(self, binding: str, content: bytes) -> None:
        self._tracker.update_condition(binding, content)

    def drop_condition(self, binding: str) -> None:
        self._tracker.drop_condition(binding)

    def has_room(self) -> bool:
        return bool(self._first and self._first.has_room())

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        return partial(self._complete, timing, inputs, self._first.start(timing, inputs) if self._first else dict)

    def _complete(self, timing: Timing, inputs: Arrays, first: Callable[[], Arrays]) -> Arrays:
        """What one tracker drops still gets the other's outputs."""
        outputs: dict[str, Array] = {}
        why_dropped = None
        works = [first]
        works += [partial(device.process, timing, inputs) for device in self._others]
        for work in works:
            try:
                outputs |= work()
            except Drop as drop:
                outputs |= drop.stand_in
                why_dropped = why_dropped or str(drop)
        if why_dropped:
            raise Drop(why_dropped, outputs)
        return outputs

    def finish(self) -> None:
        for device in filter(None, (self._first, *self._others)):
            device.finish()
        log.info("The memory pool has held at most %.1f MB", self._backend.pool.peak / 1e6)
