"""gpu-reconstruction: the TPC's codec and ITS tracking in turn, on one back end, with one pool and its streams."""

from collections.abc import Callable
from functools import partial

from o2flow.devices.barrel.specs import hosts_encoder, hosts_its, hosts_tpc, shared_backend
from o2flow.devices.its.tracker import TrackerDevice
from o2flow.devices.tpc.decoder import DecoderDevice
from o2flow.devices.tpc.encoder import EncoderDevice
from o2flow.framework.device import Arrays, Context, Drop, OverlappingProcessor, Processor
from o2flow.framework.log import log
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend


class GpuReconstruction(OverlappingProcessor):
    def __init__(self, context: Context) -> None:
        self._backend = backend = open_tpc_backend(shared_backend(context.options, context.key_values), context.lane)
        self._others: list[Processor] = []
        self._decoder = DecoderDevice(context, backend) if hosts_tpc(context.options) else None
        if hosts_encoder(context.spec.inputs):
            self._others.append(EncoderDevice(context, backend))
        if hosts_its(context.options):
            self._tracker = TrackerDevice(context, backend)
            self._others.append(self._tracker)

    def update_condition(self, binding: str, content: bytes) -> None:
        self._tracker.update_condition(binding, content)

    def drop_condition(self, binding: str) -> None:
        self._tracker.drop_condition(binding)

    def has_room(self) -> bool:
        """Only entropy decoding runs ahead, since it has pools of its own."""
        return bool(self._decoder and self._decoder.entropy_decoder and self._decoder.has_room())

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        return partial(self._complete, timing, inputs, self._decoder.start(timing, inputs) if self._decoder else dict)

    def _complete(self, timing: Timing, inputs: Arrays, decode: Callable[[], Arrays]) -> Arrays:
        outputs: dict[str, Array] = dict(decode())
        try:
            for device in self._others:
                outputs |= device.process(timing, inputs)
        except Drop as drop:  # the tracker's, which comes last
            raise Drop(str(drop), outputs | dict(drop.stand_in)) from None
        return outputs

    def finish(self) -> None:
        for device in filter(None, (self._decoder, *self._others)):
            device.finish()
        log.info("The memory pool has held at most %.1f MB", self._backend.pool.peak / 1e6)
