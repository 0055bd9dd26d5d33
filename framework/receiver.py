"""The inputs of a device, matched by timeslice."""

from collections import defaultdict
from collections.abc import Iterator

from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.framework.launch import Launch
from o2flow.framework.mailbox import Mailbox
from o2flow.framework.segments import SegmentMaps
from o2flow.messages.arrays import Array, view_payload
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Data, Done, EndOfStream, EndOfStreamAck, Timing


class Receiver:
    def __init__(self, launch: Launch, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._data_types = {spec.binding: DataType.parse(spec.data_type) for spec in launch.devices[launch.name].inputs}
        self._producers = [channel.producer for channel in launch.channels if channel.consumer == launch.name]
        self._maps = {producer: SegmentMaps(launch.segment_files[producer]) for producer in self._producers}
        self._arrived: dict[int, dict[str, tuple[Data, list[bytes]]]] = defaultdict(dict)
        self._ended: set[str] = set()
        mailbox.on(Data, self._on_data)
        mailbox.on(EndOfStream, lambda producer, *_: self._ended.add(producer))

    def timeslices(self) -> Iterator[tuple[int, Timing, Arrays]]:
        """Complete timeslices in rising order, until every producer has ended its stream."""
        while True:
            self._mailbox.wait_until(self._oldest_is_settled)
            if not self._arrived:
                return
            timeslice = min(self._arrived)
            messages = self._arrived.pop(timeslice)
            self._check_complete(timeslice, messages)
            yield timeslice, messages[self._producers[0]][0].timing, self._inputs(messages)

    def release(self, timeslice: int) -> None:
        for producer in self._producers:
            self._mailbox.send(producer, Done(timeslice))

    def acknowledge_end(self) -> None:
        for producer in self._producers:
            self._mailbox.send(producer, EndOfStreamAck())

    def _on_data(self, producer: str, data: Data, frames: list[bytes]) -> None:
        self._arrived[data.timeslice][producer] = data, frames

    def _oldest_is_settled(self) -> bool:
        oldest = self._arrived[min(self._arrived)] if self._arrived else {}
        return all(producer in oldest or producer in self._ended for producer in self._producers)

    def _check_complete(self, timeslice: int, messages: dict[str, tuple[Data, list[bytes]]]) -> None:
        if missing := [producer for producer in self._producers if producer not in messages]:
            raise UserError(
                f"Timeslice {timeslice} can never be completed: {', '.join(messages)} sent it, "
                f"but the stream of {', '.join(missing)} ended before it"
            )

    def _inputs(self, messages: dict[str, tuple[Data, list[bytes]]]) -> Arrays:
        arrays: dict[DataType, Array] = {}
        for producer, (data, frames) in messages.items():
            next_frames = iter(frames)
            for part in data.parts:
                if data.segment is None or part.offset is None:
                    arrays[part.data_type] = view_payload(next(next_frames), 0, part.dtype, part.shape)
                else:
                    memory = self._maps[producer].memory(data.segment)
                    arrays[part.data_type] = view_payload(memory, part.offset, part.dtype, part.shape)
        return {binding: arrays[data_type] for binding, data_type in self._data_types.items() if data_type in arrays}
