"""The socket between two proxies: its keys, and knowing when the other side has come and gone."""

import time
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

from o2flow.devices.dpl.proxy_channel import ChannelConfig
from o2flow.errors import UserError
from o2flow.framework.log import log

_DOMAIN = "o2flow"
_POLL_MS = 50
_LAST_WORD_MS = 2000
_SECONDS_OF_REFUSAL = 3  # a tunnel whose far end is not up yet also breaks off handshakes
_OPENED = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_REFUSAL = "the two sides differ in their CURVE keys, or the other is a push or pull socket, as in o2flow 0.2.0"


class Link:
    def __init__(self, channel: ChannelConfig, largest_payload: int) -> None:
        self.channel, self.largest_payload, self.peer_has_left = channel, largest_payload, False
        self._connections = self._handshakes = 0
        self._first_refusal: float | None = None
        self._authenticator: ThreadAuthenticator | None = None
        self._context = zmq.Context()
        self.socket = socket = self._context.socket(zmq.PAIR)
        socket.sndhwm = socket.rcvhwm = channel.queue_length
        socket.maxmsgsize, socket.ipv6, socket.linger = largest_payload, "[" in channel.address, 0
        self._monitor = socket.get_monitor_socket(
            _OPENED | _REFUSED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        )
        if channel.secret_key_file and channel.peer_key_file:
            self._use_curve(channel.secret_key_file, channel.peer_key_file)
        try:
            (socket.bind if channel.method == "bind" else socket.connect)(channel.address)
        except zmq.ZMQError as error:
            raise UserError(f"Cannot {channel.method} {channel.address}: {zmq.strerror(error.errno or 0)}") from None
        protection = " with CURVE" if channel.secret_key_file else ""
        log.info("Channel %s: %s %s%s", channel.name, channel.method, channel.address, protection)

    def can_receive(self) -> bool:
        """Waits briefly. What has arrived can still be read when the peer has left."""
        self._take_events()
        return bool(self.socket.poll(_POLL_MS, zmq.POLLIN))

    def can_send(self) -> bool:
        self._take_events()
        return not self.peer_has_left and bool(self.socket.poll(_POLL_MS, zmq.POLLOUT))

    def close(self) -> None:
        self.socket.disable_monitor()
        self._monitor.close(linger=0)
        self.socket.close(linger=_LAST_WORD_MS)
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()

    def _use_curve(self, secret_file: str, peer_file: str) -> None:
        """The side that binds admits the one peer whose key it has."""
        (public, secret), (peer, _) = _load_keys(secret_file), _load_keys(peer_file)
        if secret is None:
            raise UserError(f"--curve-secret-key {secret_file} has only a public key: give the .key_secret file")
        try:
            self.socket.curve_publickey, self.socket.curve_secretkey = public, secret
            if self.channel.method == "connect":
                self.socket.curve_serverkey = peer
                return
        except zmq.ZMQError:
            raise UserError(f"{secret_file} or {peer_file} holds a damaged key") from None
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.configure_curve_callback(_DOMAIN, _OnlyKey(peer))
        self._authenticator.start()
        self.socket.curve_server, self.socket.zap_domain = True, _DOMAIN.encode()

    def _take_events(self) -> None:
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            self._connections += bool(event & _OPENED) - (event == zmq.EVENT_DISCONNECTED)
            self._handshakes += event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            is_refusal = event & _REFUSED or (event == zmq.EVENT_DISCONNECTED and not self._handshakes)
            if is_refusal and self._first_refusal is None:
                self._first_refusal = time.monotonic()
                log.warning("A connection at %s has failed: it is no proxy's, or %s", self.channel.address, _REFUSAL)
            self.peer_has_left |= bool(self._handshakes) and not self._connections
        if self._handshakes > 1 and not self.peer_has_left:
            raise UserError(f"A second peer has connected at {self.channel.address}, but proxies pair one to one")
        is_refused = self.channel.method == "connect" and not self._handshakes and self._first_refusal is not None
        if is_refused and time.monotonic() - (self._first_refusal or 0) > _SECONDS_OF_REFUSAL:
            raise UserError(f"Cannot connect to {self.channel.address}: {_REFUSAL}")


class _OnlyKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def callback(self, _domain: str, key: bytes) -> bool:
        return key == self._key


def _load_keys(file: str) -> tuple[bytes, bytes | None]:
    try:
        return zmq.auth.load_certificate(Path(file))
    except (OSError, ValueError, IndexError) as error:
        reason = "it is no ZeroMQ key file" if Path(file).is_file() else "there is no such file"
        raise UserError(f"cannot read the key {file}: {getattr(error, 'strerror', None) or reason}") from None
