"""The output proxy sends a workflow's timeframes to the input proxy of another, as checksummed records."""

import itertools
import struct

from o2flow.devices.dpl.outside_data import Admission, as_timeframe
from o2flow.devices.dpl.proxy_channel import ChannelConfig, input_channel, output_channel
from o2flow.devices.dpl.proxy_link import Link
from o2flow.errors import FormatError, UserError
from o2flow.framework.device import Arrays, Context, Handover, Processor, Source, Timeframes
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe, decode_header, decode_timeframe, encode_record

_ANSWER = struct.Struct("<5sQ")  # the word, and the number of timeframes
_TAKEN = b"taken"
_LEAST_PAYLOAD_LIMIT = 2_000_000_000  # below it, a payload is taken in, so that the error can give its size


class OutputProxy(Processor, Handover):
    """A timeframe counts as written when the receiver's run has ended well with it."""

    def __init__(self, context: Context) -> None:
        self._context, self._link = context, _open(context, output_channel(context.options))
        self._sent = 0
        self._taken: int | None = None
        context.note_confirmed(0)

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        self._send(as_timeframe(timing, inputs))
        self._sent += 1
        return {}

    def finish(self) -> None:
        self._send(None, self._context.provenance().cut)

    def settle(self) -> None:
        link = self._link
        self._context.wait_for_network(lambda: link.can_receive() or link.peer_has_left, "the receiver's run to end")
        if self._take_answer() != self._sent:
            raise self._receiver_left()
        link.close()

    def _send(self, timeframe: Timeframe | None, why_cut: str | None = None) -> None:
        link = self._link
        header, payloads = encode_record(self._sent, timeframe, why_cut)
        self._context.wait_for_network(
            lambda: link.can_send() or link.peer_has_left, f"a receiver at {link.channel.address}"
        )
        if link.peer_has_left:
            self._take_answer()
            raise self._receiver_left()
        link.socket.send_multipart([header, *(payload.data for payload in payloads)])

    def _take_answer(self) -> int | None:
        answer = self._link.socket.recv() if self._link.can_receive() else b""
        if len(answer) == _ANSWER.size and answer.startswith(_TAKEN):
            self._taken = _ANSWER.unpack(answer)[1]
            self._context.note_confirmed(self._taken)
        return self._taken

    def _receiver_left(self) -> UserError:
        how = "its run has not ended well" if self._taken is None else f"it has taken {self._taken}"
        return UserError(
            f"The receiver at {self._link.channel.address} has gone before the end of the stream: "
            f"{self._sent} timeframes were sent, and {how}"
        )


class InputProxy(Source, Handover):
    def __init__(self, context: Context) -> None:
        self._context, self._link = context, _open(context, input_channel(context.options))
        options = context.options
        self._admission = Admission(context, options["throwOnUnmatched"], options["inject-missing-data"])
        self._taken = 0

    def timeframes(self) -> Timeframes:
        link = self._link
        for sequence in itertools.count():
            if not self._wait(sequence):
                return
            header, *payloads = [frame.buffer for frame in link.socket.recv_multipart(copy=False)]
            try:
                record = decode_header(bytes(header), sequence)
                if record.timing is None:
                    if record.why_dropped:
                        self._context.note_cut("the sender's run was cut short")
                    return
                timeframe = decode_timeframe(record, payloads)
            except FormatError as error:
                raise UserError(f"Message {sequence} at {link.channel.address} is malformed: {error}") from None
            self._taken += 1
            yield timeframe.timing, self._admission.outputs(timeframe)

    def finish(self) -> None:
        self._admission.check_has_admitted()

    def settle(self) -> None:
        if self._link.can_send():
            self._link.socket.send(_ANSWER.pack(_TAKEN, self._taken))
        self._link.close()

    def _wait(self, received: int) -> bool:
        link, context = self._link, self._context
        context.wait_for_network(
            lambda: link.can_receive() or link.peer_has_left or context.is_draining, f"data at {link.channel.address}"
        )
        if link.can_receive():
            return True
        if context.is_draining:
            return False
        raise UserError(
            f"The sender at {link.channel.address} has gone after {received} timeframes, without ending its stream. "
            f"Its workflow has failed, or it has sent a payload of over {link.largest_payload} bytes"
        )


def _open(context: Context, channel: ChannelConfig) -> Link:
    if context.keeps_checkpoint:
        raise UserError("--resume is not supported with a proxy: the other workflow cannot repeat or skip timeframes")
    return Link(channel, max(context.shm_limit, _LEAST_PAYLOAD_LIMIT))
