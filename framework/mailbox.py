"""A device's ZeroMQ sockets: one inbox for all that it receives, and one outbox for each peer."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import zmq

from o2flow.messages.headers import Header, decode, encode

H = TypeVar("H", bound=Header)

_RECONNECT_MS = 5  # devices start in any order, so the first attempts often fail
_MORE = int(zmq.SNDMORE)  # pyzmq's multipart calls spend more time on enums than on a small message


class Mailbox:
    """Messages from one peer arrive in order. Sending never blocks: credits, not socket queues, bound the traffic."""

    def __init__(self, name: str, endpoints: Mapping[str, str]) -> None:
        self.name = name
        self._endpoints = endpoints
        self._context = zmq.Context()
        self._context.setsockopt(zmq.SNDHWM, 0)
        self._context.setsockopt(zmq.RECONNECT_IVL, _RECONNECT_MS)
        self._inbox = self._context.socket(zmq.PULL)
        self._inbox.bind(endpoints[name])
        self._outboxes: dict[str, zmq.Socket[bytes]] = {}
        self._handlers: dict[type, Callable[[str, Any, list[bytes]], None]] = {}

    def on(self, kind: type[H], handler: Callable[[str, H, list[bytes]], None]) -> None:
        """The handler gets the sender, the header and the payload frames."""
        self._handlers[kind] = handler

    def send(self, peer: str, header: Header, payloads: Sequence[Any] = ()) -> None:
        if peer not in self._outboxes:
            self._outboxes[peer] = self._context.socket(zmq.PUSH)
            self._outboxes[peer].connect(self._endpoints[peer])
        *leading, last = encode(self.name, header), *payloads
        for frame in leading:
            self._outboxes[peer].send(frame, _MORE)
        self._outboxes[peer].send(last)

    def wait_until(self, is_ready: Callable[[], object], seconds: float | None = None) -> bool:
        """Handle incoming messages until the condition holds. Returns False if the time runs out first."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while not is_ready():
            if deadline is not None and not self._inbox.poll(max(0, round(1000 * (deadline - time.monotonic())))):
                return False
            encoded, *payloads = self._receive()
            sender, header = decode(encoded)
            self._handlers[type(header)](sender, header, payloads)
        return True

    def close(self) -> None:
        """Returns when all messages have left this process."""
        self._context.destroy(linger=-1)

    def _receive(self) -> list[bytes]:
        frames = [self._inbox.recv(copy=False)]
        while frames[-1].more:
            frames.append(self._inbox.recv(copy=False))
        return [frame.bytes for frame in frames]
