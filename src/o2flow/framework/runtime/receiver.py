"""The inputs of a device, matched by timeslice."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from o2flow.errors import UserError
from o2flow.framework.processes.board import Phase, State
from o2flow.framework.processes.launch import Launch
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.segments import SegmentMaps
from o2flow.messages.arrays import Array, view_payload, view_table
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Data, Done, EndOfStream, Restarted
from o2flow.messages.records import Timeframe
from o2flow.messages.table import Table


class Delivery(NamedTuple):
    timeslice: int
    timeframe: Timeframe
    is_complete: bool  # else it is one producer's share, for a device that consumes when any has come


class Receiver:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        plan, seat = launch.plan, launch.seat
        self._mailbox, self._seats, self._step = mailbox, plan.seats, seat.lanes
        self._takes_any = plan.topology.device(seat.device).completion_policy == "consumeWhenAny"
        self._lanes = {producer: plan.ids(producer) for producer in plan.topology.producers(seat.device)}
        self._maps = {name: SegmentMaps(launch.segment_files[name]) for name in plan.ids(*self._lanes)}
        self._next: int = mailbox.row.tally.next_timeslice
        self._released_below = self._next
        self._arrived: dict[int, dict[str, Timeframe]] = defaultdict(dict)
        self._wanting_done: set[tuple[str, int]] = set()  # producers and timeslices
        self._shares: deque[Delivery] = deque()
        self._lengths: dict[str, int] = {}  # of the streams that have ended
        mailbox.on(Data, self._on_data)
        mailbox.on(EndOfStream, self._on_end)
        mailbox.on(Restarted, self._repeat_done)
        if launch.restarts:
            for producer in self._maps:
                self._repeat_done(producer)

    @property
    def stream_length(self) -> int:
        return max(self._lengths.values())

    def deliveries(self) -> Iterator[Delivery]:
        """The lane's timeslices, complete and in rising order, until every producer has ended its stream."""
        while True:
            self._mailbox.wait_until(self._can_deliver, State.WAITING_FOR_INPUT, self._awaited)
            if self._shares:
                yield self._shares.popleft()
                continue
            timeslice, shares = self._next, self._arrived.pop(self._next, None)
            if not shares:
                return
            self._next += self._step
            yield Delivery(timeslice, self._joined(timeslice, shares), is_complete=True)

    def can_deliver_at_once(self) -> bool:
        """Whether the next delivery, or the end of the stream, is there already."""
        if not self._can_deliver():
            self._mailbox.handle_arrived()
        return self._can_deliver()

    def release(self, timeslice: int) -> None:
        self._released_below = timeslice + 1
        for producer, lanes in self._lanes.items():
            if (producer, timeslice) in self._wanting_done or producer in self._lengths:
                self._wanting_done.discard((producer, timeslice))
                self._mailbox.send(lanes[timeslice % len(lanes)], Done(self._released_below))

    def _can_deliver(self) -> bool:
        return bool(self._shares) or self._awaited() is None

    def _awaited(self) -> str | None:
        timeslice = self._next
        arrived = self._arrived.get(timeslice, ())
        for producer, lanes in self._lanes.items():
            if producer not in arrived and self._lengths.get(producer, timeslice + 1) > timeslice:
                return lanes[timeslice % len(lanes)]
        return None

    def _on_data(self, sender: str, data: Data, frames: list[bytes]) -> None:
        producer = self._seats[sender].device
        if data.timeslice < self._next or producer in self._arrived[data.timeslice]:
            return  # sent again after a restart
        if data.wants_done:
            self._wanting_done.add((producer, data.timeslice))
        next_frames, maps = iter(frames), self._maps[sender]
        arrays: dict[DataType, Array | Table] = {}
        for data_type, dtype, shape, pitch, segment, offset in data.parts:
            payload = (maps.memory(segment) if segment else next(next_frames), offset, dtype)
            arrays[data_type] = (
                view_payload(*payload, shape) if pitch is None else view_table(*payload, shape[0], pitch)
            )
        share = self._arrived[data.timeslice][producer] = Timeframe(data.timing, arrays, data.why_dropped)
        if self._takes_any and arrays:
            self._shares.append(Delivery(data.timeslice, share, is_complete=False))

    def _on_end(self, sender: str, end: EndOfStream, _: list[bytes]) -> None:
        self._lengths[self._seats[sender].device] = end.timeslices
        self._repeat_done(sender)

    def _repeat_done(self, peer: str, *_: object) -> None:
        if peer in self._maps:
            self._mailbox.send(peer, Done(self._released_below))

    def _joined(self, timeslice: int, shares: dict[str, Timeframe]) -> Timeframe:
        """The timing is that of the first input."""
        ordered = [shares[producer] for producer in self._lanes if producer in shares]
        if len(self._lanes) == 1:
            return ordered[0]
        why_dropped = next((share.why_dropped for share in ordered if share.why_dropped), None)
        is_void = any(share.why_dropped and not share.arrays for share in ordered)  # else something stands in for it
        if len(shares) < len(self._lanes) and not self._takes_any:
            ended = ", ".join(producer for producer in self._lanes if producer not in shares)
            is_void, why_dropped = True, f"{', '.join(shares)} sent it, but the stream of {ended} ended before it"
            if self._mailbox.board.phase != Phase.DRAINING:
                raise UserError(f"Timeslice {timeslice} can never be completed: {why_dropped}")
        arrays = {} if is_void else {key: array for share in ordered for key, array in share.arrays.items()}
        return Timeframe(ordered[0].timing, arrays, why_dropped)
