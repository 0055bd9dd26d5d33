"""The outputs of a device: credits, the choice between frame and shared memory, and the end of the stream."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import MAX_RESTARTS
from o2flow.framework.log import log
from o2flow.framework.planning.topology import channel_name
from o2flow.framework.processes.board import State
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.routes import OutputRoutes
from o2flow.framework.runtime.segments import SegmentMaps, SegmentPool
from o2flow.messages.arrays import Array, encode_dtype, payload_bytes
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Data, Done, EndOfStream, Part, Restarted, Segment
from o2flow.messages.records import Timeframe
from o2flow.messages.table import Table

LARGE_PAYLOAD_BYTES = 64 * 1024
LEAST_WINDOW = 16  # timeslices in flight, if they need no segment
_TIMESLICES_PER_DONE = 8  # of those: an answer costs as much as the message
# Quick consumers get a longer queue, which hides the time that a process takes to wake. Slow ones would delay a drain.
_QUICK_WINDOW, _QUICK_SECONDS = 128, 0.05
_SPARE_BYTES = 128 << 20  # Up to these, a longer queue than its consumers need evens out their times.
_ALIGNMENT = 256
_BACKPRESSURE_WARNING_SECONDS = 1

_Places = dict[DataType, tuple[Segment, int]]


@dataclass(slots=True)
class _InFlight:
    timeslice: int
    messages: dict[str, tuple[Data, list[bytes]]]  # by consumer; kept, in case that is restarted
    segments: list[Segment]
    sent_at: float


def _as_part(
    data_type: DataType, data: Array | Table
) -> tuple[tuple[DataType, str, tuple[int, ...], int | None], Array]:
    """The fields of its Part that say what it is, and its payload."""
    if not isinstance(data, Table):
        return (data_type, encode_dtype(data.dtype), data.shape, None), data
    table = data.rebased()
    return (data_type, encode_dtype(table.dtype), table.shape, table.pitch), table.memory


class Sender:
    def __init__(self, launch: Launch, mailbox: Mailbox, on_settled: Callable[[int], object] = lambda _: None) -> None:
        """`on_settled` gets each timeslice, in order, when all its consumers have finished it."""
        plan, device = launch.plan, launch.seat.device
        self.routes = OutputRoutes(plan.topology, device)
        self._mailbox, self._row, self._on_settled = mailbox, mailbox.row, on_settled
        self._lanes = {consumer: plan.ids(consumer) for consumer in plan.topology.consumers(device)}
        self._done_below = {name: mailbox.board[name].tally.next_timeslice for name in plan.ids(*self._lanes)}
        files = launch.segment_files[launch.id]
        self._pool = SegmentPool(files, plan.shm_limit(device), launch.restarts)
        self._maps = SegmentMaps(files)
        self._needed_credits, self._budget, self._label = plan.needed_credits(device), plan.shared_budget, plan.label
        self._window = self._least_window = max(LEAST_WINDOW, len(files))
        # A lane sees too few timeslices to answer only some, and a restart would redo all that are unanswered.
        is_plain = not plan.configuration[MAX_RESTARTS] and len(plan.ids(device, *self._lanes)) == 1 + len(self._lanes)
        self._timeslices_per_done = _TIMESLICES_PER_DONE if is_plain else 1
        # Consumers may still be reading what a dead predecessor has shared.
        self._shared_by_predecessor: int = self._row.last_shared
        self._claimed: tuple[Segment, Array] | None = None
        self._in_flight: deque[_InFlight] = deque()
        self._end: EndOfStream | None = None
        self._waiting_since: float | None = None
        self._has_warned = False
        mailbox.on(Done, self._on_done)
        mailbox.on(Restarted, self._send_again)

    def claim_memory(self, timeslice: int, nbytes: int) -> Array:
        """Shared memory if it is worth it and can be had, else ordinary memory."""
        is_wanted = LARGE_PAYLOAD_BYTES <= nbytes <= self._pool.limit and self._claimed is None
        if not is_wanted or not (segment := self._acquire(timeslice, nbytes)):
            return np.empty(nbytes, np.uint8)
        self._claimed = segment, np.frombuffer(self._maps.memory(segment), np.uint8, nbytes)
        return self._claimed[1]

    def send(self, timeslice: int, timeframe: Timeframe) -> None:
        """Waits for a credit. Every consumer gets a message, so that none waits for an output that was left out."""
        timing, all_arrays, why_dropped = timeframe
        consumers_of = self.routes.consumers_of
        wanted = {
            data_type: _as_part(data_type, data) for data_type, data in all_arrays.items() if consumers_of(data_type)
        }
        arrays = {data_type: payload for data_type, (_, payload) in wanted.items()}
        self._wait_for_consumers(lambda: len(self._in_flight) < self._window)
        segments, places = self._share_large_payloads(timeslice, arrays)
        parts = [Part(*head, *places.get(data_type, ())) for data_type, (head, _) in wanted.items()]
        frames = {data_type: array.tobytes() for data_type, array in arrays.items() if data_type not in places}
        sent = _InFlight(timeslice, {}, segments, time.monotonic())
        wants_done = bool(segments) or timeslice % self._timeslices_per_done == 0
        for consumer, lanes in self._lanes.items():
            own_parts = tuple([part for part in parts if consumer in consumers_of(part.data_type)])
            own_frames = [frames[part.data_type] for part in own_parts if not part.segment]
            process = lanes[timeslice % len(lanes)]
            sent.messages[process] = Data(timeslice, timing, own_parts, why_dropped, wants_done), own_frames
            self._mailbox.send(process, *sent.messages[process])
        self._row.sent_below = timeslice + 1
        self._in_flight.append(sent)
        self._settle()

    def end_stream(self, timeslices: int) -> None:
        """Returns when every consumer has worked off all that was sent."""
        self._end = EndOfStream(timeslices)
        for consumer in self._done_below:
            log.info("Sending end-of-stream message to channel %s", self._channel_to(consumer))
            self._mailbox.send(consumer, self._end)
        self._mailbox.wait_until(lambda: not self._in_flight, State.WAITING_FOR_CONSUMER, self._slowest_consumer)

    def _share_large_payloads(self, timeslice: int, arrays: Mapping[DataType, Array]) -> tuple[list[Segment], _Places]:
        """Those that do not lie in the claimed segment are copied into one other."""
        large = {data_type: array for data_type, array in arrays.items() if array.nbytes >= LARGE_PAYLOAD_BYTES}
        if not large and not self._claimed:
            return [], {}
        if (total := sum(array.nbytes for array in large.values())) > self._pool.limit:
            raise UserError(
                f"Timeslice {timeslice} needs {total} bytes of shared memory, "
                f"but --shm-segment-size is {self._pool.limit}"
            )
        segments, places = self._take_claimed(large)
        offsets, size = {}, 0
        for data_type in large.keys() - places.keys():
            offsets[data_type] = size + -size % _ALIGNMENT
            size = offsets[data_type] + large[data_type].nbytes
        if offsets and (segment := self._acquire(timeslice, size)):
            segments.append(segment)
            memory = memoryview(self._maps.memory(segment))
            for data_type, offset in offsets.items():
                memory[offset : offset + large[data_type].nbytes] = payload_bytes(large[data_type]).data
                places[data_type] = segment, offset
        return segments, places

    def _take_claimed(self, arrays: Mapping[DataType, Array]) -> tuple[list[Segment], _Places]:
        if not self._claimed:
            return [], {}
        (segment, memory), self._claimed = self._claimed, None
        offsets = {
            name: 0 if array is memory else array.ctypes.data - memory.ctypes.data for name, array in arrays.items()
        }
        return [segment], {
            name: (segment, offset)
            for name, offset in offsets.items()
            if arrays[name].flags.c_contiguous and 0 <= offset <= len(memory) - arrays[name].nbytes
        }

    def _acquire(self, timeslice: int, size: int) -> Segment | None:
        """It waits only for earlier timeslices, so it cannot deadlock. Without a segment, payloads go as frames."""
        if timeslice <= self._shared_by_predecessor:
            return None
        self._mailbox.handle_arrived()  # a segment that is free again has its pages already
        self._wait_for_consumers(lambda: not self._must_wait_for_segment(size))
        if not self._pool.has_room(size):
            return None
        self._row.last_shared = timeslice
        segment = self._pool.acquire(size)
        self._row.shared_bytes = self._pool.filled_bytes
        return segment

    def _must_wait_for_segment(self, size: int) -> bool:
        if self._in_flight and self._in_flight[0].timeslice <= self._shared_by_predecessor:
            return True
        if not (holding := sum(bool(sent.segments) for sent in self._in_flight)):
            return False
        return not (self._pool.has_room(size) and (self._pool.has_idle(size) or self._may_grow(holding, size)))

    def _may_grow(self, timeslices: int, size: int) -> bool:
        """Beside so many that are in flight. With a second, it works while its consumer does."""
        if timeslices < 2:
            return True
        is_of_use = timeslices < self._needed_credits or self._pool.filled_bytes + size <= _SPARE_BYTES
        return is_of_use and (not self._budget or self._mailbox.board.shared_bytes() + size <= self._budget)

    def _wait_for_consumers(self, can_send: Callable[[], bool]) -> None:
        self._waiting_since = None
        self._mailbox.wait_until(can_send, State.WAITING_FOR_CONSUMER, self._notice_backpressure)

    def _notice_backpressure(self) -> str:
        self._waiting_since = self._waiting_since or time.monotonic()
        # One warning is enough: a reader that is faster than its tracker waits on every timeframe.
        if not self._has_warned and time.monotonic() - self._waiting_since >= _BACKPRESSURE_WARNING_SECONDS:
            self._has_warned = True
            log.warning(
                "Timed out sending after %ds. Downstream backpressure detected on %s.",
                _BACKPRESSURE_WARNING_SECONDS,
                self._channel_to(self._slowest_consumer()),
            )
        return self._slowest_consumer()

    def _channel_to(self, consumer: str) -> str:
        return channel_name(self._label(self._mailbox.id), self._label(consumer))

    def _slowest_consumer(self) -> str:
        oldest = self._in_flight[0]
        return next(name for name in self._done_below if self._is_owed(oldest, name))

    def _is_owed(self, sent: _InFlight, consumer: str) -> bool:
        return consumer in sent.messages and self._done_below[consumer] <= sent.timeslice

    def _on_done(self, consumer: str, done: Done, _: list[bytes]) -> None:
        self._done_below[consumer] = max(self._done_below[consumer], done.below)
        self._settle()

    def _settle(self) -> None:
        while self._in_flight:
            oldest = self._in_flight[0]
            for consumer in oldest.messages:
                if self._done_below[consumer] <= oldest.timeslice:
                    return
            self._in_flight.popleft()
            is_quick = time.monotonic() - oldest.sent_at < _QUICK_SECONDS
            self._window = _QUICK_WINDOW if is_quick else self._least_window
            for segment in oldest.segments:
                self._pool.release(segment)
            self._on_settled(oldest.timeslice)

    def _send_again(self, peer: str, *_: object) -> None:
        for sent in self._in_flight:
            if self._is_owed(sent, peer):
                self._mailbox.send(peer, *sent.messages[peer])
        if self._end is not None and peer in self._done_below:
            self._mailbox.send(peer, self._end)
