"""The output proxy sends a workflow's timeframes to the input proxy of another, as checksummed records."""

import itertools

from o2flow.devices.outside_data import Admission, as_timeframe
from o2flow.devices.proxy_channel import ChannelConfig, input_channel, output_channel
from o2flow.devices.proxy_link import Link
from o2flow.errors import FormatError, UserError
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe, decode_header, decode_timeframe, encode_record

_ACKNOWLEDGEMENT = b"end"
_LEAST_PAYLOAD_LIMIT = 2_000_000_000  # below it, a payload is taken in, so that the error can give its size


class OutputProxy(Processor):
    def __init__(self, context: Context) -> None:
        self._context, self._link = context, _open(context, output_channel(context.options))
        self._sent = 0

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        self._send(as_timeframe(timing, inputs))
        self._sent += 1
        return {}

    def finish(self) -> None:
        """On a push socket, the only answer to be had is that the receiver hangs up."""
        link = self._link
        self._send(None)
        if link.channel.socket_type == "pair":
            self._context.wait_for_network(lambda: link.can_receive() or link.peer_has_left, "the receiver's answer")
            if not link.can_receive() or link.socket.recv() != _ACKNOWLEDGEMENT:
                raise self._receiver_left()
        else:
            self._context.wait_for_network(link.notice_leaving, "the receiver to take the rest")
        link.close()

    def _send(self, timeframe: Timeframe | None) -> None:
        link = self._link
        header, payloads = encode_record(self._sent, timeframe)
        self._context.wait_for_network(
            lambda: link.can_send() or link.peer_has_left, f"a receiver at {link.channel.address}"
        )
        if link.peer_has_left:
            raise self._receiver_left()
        link.socket.send_multipart([header, *(payload.data for payload in payloads)])

    def _receiver_left(self) -> UserError:
        address = self._link.channel.address
        return UserError(
            f"The receiver at {address} has gone before the end of the stream; {self._sent} timeframes were sent"
        )


class InputProxy(Source):
    def __init__(self, context: Context) -> None:
        self._context, self._link = context, _open(context, input_channel(context.options))
        options = context.options
        self._admission = Admission(context, options["throwOnUnmatched"], options["inject-missing-data"])

    def timeframes(self) -> Timeframes:
        link = self._link
        for sequence in itertools.count():
            if not self._wait(sequence):
                return
            header, *payloads = [frame.buffer for frame in link.socket.recv_multipart(copy=False)]
            try:
                record = decode_header(bytes(header), sequence)
                if record.timing is None:
                    break
                timeframe = decode_timeframe(record, payloads)
            except FormatError as error:
                raise UserError(f"Message {sequence} at {link.channel.address} is malformed: {error}") from None
            yield timeframe.timing, self._admission.outputs(timeframe)
        if link.channel.socket_type == "pair":
            link.socket.send(_ACKNOWLEDGEMENT)
        link.close()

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
