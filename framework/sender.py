"""The outputs of a device: credits, the choice between frame and shared memory, and the end of the stream."""

from collections.abc import Callable
from dataclasses import dataclass

from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.framework.launch import Launch
from o2flow.framework.log import log
from o2flow.framework.mailbox import Mailbox
from o2flow.framework.segments import CREDITS, SegmentMaps, SegmentPool
from o2flow.framework.topology import channel_name
from o2flow.messages.arrays import encode_dtype, payload_bytes
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Data, Done, EndOfStream, EndOfStreamAck, Part, Segment, Timing

LARGE_PAYLOAD_BYTES = 64 * 1024
_ALIGNMENT = 256
_BACKPRESSURE_WARNING_SECONDS = 1


@dataclass
class _InFlight:
    consumers: set[str]
    segment: Segment | None


class Sender:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        outputs = launch.devices[launch.name].outputs
        self._mailbox = mailbox
        self._data_types = {output.binding: DataType.parse(output.data_type) for output in outputs}
        self._required = {output.binding for output in outputs if not output.optional}
        self._routes = {c.consumer: c.outputs for c in launch.channels if c.producer == launch.name}
        self._consumed = {binding for bindings in self._routes.values() for binding in bindings}
        self._pool = SegmentPool(launch.segment_files[launch.name], launch.configuration.shm_limit)
        self._maps = SegmentMaps(launch.segment_files[launch.name])
        self._in_flight: dict[int, _InFlight] = {}
        self._unacknowledged: set[str] = set()
        self._has_warned = False
        mailbox.on(Done, self._on_done)
        mailbox.on(EndOfStreamAck, lambda consumer, *_: self._unacknowledged.remove(consumer))

    def send(self, timeslice: int, timing: Timing, outputs: Arrays) -> None:
        """Waits for a credit. Every consumer gets a message, so that none waits for an output that was left out."""
        self._check(timeslice, outputs)
        if not self._routes:
            return
        wanted = {binding: array for binding, array in outputs.items() if binding in self._consumed}
        self._wait_for_consumers(lambda: len(self._in_flight) < CREDITS)
        segment, offsets = self._share_large_payloads(timeslice, wanted)
        self._in_flight[timeslice] = _InFlight(set(self._routes), segment)
        for consumer, bindings in self._routes.items():
            arrays = {binding: wanted[binding] for binding in bindings if binding in wanted}
            parts = tuple(
                Part(self._data_types[binding], encode_dtype(array.dtype), array.shape, offsets.get(binding))
                for binding, array in arrays.items()
            )
            frames = [payload_bytes(array) for binding, array in arrays.items() if binding not in offsets]
            self._mailbox.send(consumer, Data(timeslice, timing, segment, parts), frames)

    def end_stream(self) -> None:
        """Returns when every consumer has worked off all that was sent."""
        self._unacknowledged = set(self._routes)
        for consumer in self._routes:
            log.info("Sending end-of-stream message to channel %s", channel_name(self._mailbox.name, consumer))
            self._mailbox.send(consumer, EndOfStream())
        self._mailbox.wait_until(lambda: not self._unacknowledged)

    def _check(self, timeslice: int, outputs: Arrays) -> None:
        for binding in outputs.keys() - self._data_types.keys():
            raise ValueError(f"The output {binding} is not declared in the device's spec")
        for binding in self._required - outputs.keys():
            raise ValueError(
                f"Expected Lifetime::Timeframe data {self._data_types[binding]} was not created "
                f"for timeslice {timeslice} and might result in dropped timeframes"
            )

    def _share_large_payloads(self, timeslice: int, arrays: Arrays) -> tuple[Segment | None, dict[str, int]]:
        """All go into one segment, so that a timeslice never holds some memory while it waits for more."""
        offsets, size = {}, 0
        for binding, array in arrays.items():
            if array.nbytes >= LARGE_PAYLOAD_BYTES:
                offsets[binding] = size + -size % _ALIGNMENT
                size = offsets[binding] + array.nbytes
        if not offsets:
            return None, offsets
        segment = self._acquire(timeslice, size)
        memory = memoryview(self._maps.memory(segment))
        for binding, offset in offsets.items():
            memory[offset : offset + arrays[binding].nbytes] = payload_bytes(arrays[binding]).data
        return segment, offsets

    def _acquire(self, timeslice: int, size: int) -> Segment:
        if size > self._pool.limit:
            raise UserError(
                f"Timeslice {timeslice} needs {size} bytes of shared memory, "
                f"but --shm-segment-size is {self._pool.limit}"
            )
        self._wait_for_consumers(lambda: self._pool.has_room(size))
        return self._pool.acquire(size)

    def _wait_for_consumers(self, can_send: Callable[[], bool]) -> None:
        # One warning is enough: a reader that is faster than its tracker waits on every timeframe.
        if not self._has_warned and not self._mailbox.wait_until(can_send, _BACKPRESSURE_WARNING_SECONDS):
            self._has_warned = True
            slowest = min(self._in_flight[min(self._in_flight)].consumers)
            log.warning(
                "Timed out sending after %ds. Downstream backpressure detected on %s.",
                _BACKPRESSURE_WARNING_SECONDS,
                channel_name(self._mailbox.name, slowest),
            )
        self._mailbox.wait_until(can_send)

    def _on_done(self, consumer: str, done: Done, _: list[bytes]) -> None:
        sent = self._in_flight[done.timeslice]
        sent.consumers.remove(consumer)
        if not sent.consumers:
            del self._in_flight[done.timeslice]
            if sent.segment:
                self._pool.release(sent.segment)
