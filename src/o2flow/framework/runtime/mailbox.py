"""A device's ZeroMQ sockets: one inbox for all that it receives, and one outbox for each peer."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import zmq

from o2flow.framework.processes.board import NONE, Board, State
from o2flow.framework.processes.launch import Launch
from o2flow.messages.headers import Header, Restarted, decode, encode

H = TypeVar("H", bound=Header)

_RECONNECT_MS = 5  # devices start in any order, so the first attempts often fail
_BEAT_MS = 100
_LOOK_SECONDS = 0.02  # between two looks at the board, which wakes nobody
_MORE = int(zmq.SNDMORE)  # pyzmq's multipart calls spend more time on enums than on a small message


class Mailbox:
    """Messages from one peer arrive in order. Sending never blocks: credits, not socket queues, bound the traffic."""

    def __init__(self, launch: Launch) -> None:
        self.id = launch.id
        self.board = Board(launch.board_file, list(launch.plan.seats))
        self.row = self.board[launch.id]
        self._endpoints = {name: f"ipc://{launch.socket_directory}/{i}" for i, name in enumerate(self.board.ids)}
        self._context = zmq.Context()
        self._context.setsockopt(zmq.SNDHWM, 0)
        self._context.setsockopt(zmq.RECONNECT_IVL, _RECONNECT_MS)
        self._context.setsockopt(zmq.LINGER, 0)  # a device exits only when no other needs anything more
        self._inbox = self._context.socket(zmq.PULL)
        self._inbox.setsockopt(zmq.RCVTIMEO, _BEAT_MS)
        self._inbox.bind(self._endpoints[self.id])
        self._outboxes: dict[str, zmq.Socket[bytes]] = {}
        self._handlers: dict[type, list[Callable[[str, Any, list[bytes]], object]]] = defaultdict(list)
        self.on(Restarted, self._forget_outbox)
        if launch.restarts:
            for peer in launch.plan.peers(launch.seat.device):
                self.send(peer, Restarted())

    def on(self, kind: type[H], handler: Callable[[str, H, list[bytes]], object]) -> None:
        """The handler gets the sender, the header and the payload frames."""
        self._handlers[kind].append(handler)

    def send(self, peer: str, header: Header, payloads: Sequence[bytes] = ()) -> None:
        if peer not in self._outboxes:
            self._outboxes[peer] = self._context.socket(zmq.PUSH)
            self._outboxes[peer].connect(self._endpoints[peer])
        outbox = self._outboxes[peer]
        *leading, last = encode(self.id, header), *payloads
        for frame in leading:
            outbox.send(frame, _MORE)
        outbox.send(last)

    def wait_until(self, is_ready: Callable[[], object], state: State, awaited: Callable[[], str | None]) -> None:
        """Handle incoming messages until the condition holds. `awaited` is asked only in a long wait."""
        if is_ready():
            return
        row = self.row
        earlier_state, row.awaited, row.state = row.state, NONE, state
        while True:
            has_handled = self._handle_one()
            row.beat += 1
            if is_ready():
                break
            if not has_handled and (peer := awaited()):
                row.awaited = self.board.ids.index(peer)
        row.state = earlier_state

    def serve_until(self, is_over: Callable[[], object], state: State, seconds: float = float("inf")) -> None:
        """The same for a condition that no message brings about."""
        row, deadline = self.row, time.monotonic() + seconds
        earlier_state, row.awaited, row.state = row.state, NONE, state
        while not is_over() and (left := deadline - time.monotonic()) > 0:
            if left < 0.001:
                time.sleep(left)
            elif self._inbox.poll(int(1000 * min(left, _LOOK_SECONDS))):
                self._handle_one()
            row.beat += 1
        row.state = earlier_state

    def handle_arrived(self) -> None:
        while self._inbox.poll(0):
            self._handle_one()

    def close(self) -> None:
        self._context.destroy()

    def _handle_one(self) -> bool:
        since = time.monotonic()
        try:
            frame = self._inbox.recv(copy=False)
        except zmq.Again:
            return False
        finally:
            self.row.note_held_up(since)
        sender, header = decode(frame.bytes)
        payloads = []
        while frame.more:
            frame = self._inbox.recv(copy=False)
            payloads.append(frame.bytes)
        for handler in self._handlers[type(header)]:
            handler(sender, header, payloads)
        return True

    def _forget_outbox(self, peer: str, *_: object) -> None:
        """It may not have noticed yet that its connection is dead, and would lose what is sent next."""
        if outbox := self._outboxes.pop(peer, None):
            outbox.close()
