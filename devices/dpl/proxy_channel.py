"""--channel-config: how a proxy reaches the other workflow."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from o2flow.errors import UserError, did_you_mean

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 4200

_KEYS = ("name", "type", "method", "address", "transport", "sndBufSize", "rcvBufSize", "rateLogging")
_TCP_ADDRESS = re.compile(r"tcp://(?P<host>[\w.*-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class ChannelConfig:
    name: str
    method: str
    address: str
    queue_length: int
    secret_key_file: str | None
    peer_key_file: str | None


def output_channel(options: Mapping[str, Any]) -> ChannelConfig:
    address = f"tcp://{options['output-proxy-address']}:{options['default-port']}"
    defaults = {"name": options["proxy-channel-name"], "method": options["output-proxy-method"], "address": address}
    return _channel(options, defaults, "push", "sndBufSize")


def input_channel(options: Mapping[str, Any]) -> ChannelConfig:
    defaults = {"name": "upstream", "method": "connect", "address": f"tcp://{DEFAULT_HOST}:{DEFAULT_PORT}"}
    return _channel(options, defaults, "pull", "rcvBufSize")


def _channel(options: Mapping[str, Any], defaults: dict[str, str], one_way_type: str, queue_key: str) -> ChannelConfig:
    values = defaults | _parse(options["channel-config"])
    choices = {
        "type": (one_way_type, "pair"),  # the socket is the same for all, since the sender needs an answer
        "method": ("bind", "connect"),
        "transport": ("zeromq",),
        "rateLogging": ("0",),
    }
    for key, allowed in choices.items():
        if values.setdefault(key, allowed[0]) not in allowed:
            raise UserError(f"--channel-config {key}={values[key]} is not supported here: use {' or '.join(allowed)}")
    if not re.fullmatch("[1-9][0-9]{0,5}", queue_length := values.get(queue_key, "4")):
        raise UserError(f"--channel-config {queue_key} must be a number of timeframes, not '{queue_length}'")
    secret, peer = options["curve-secret-key"], options["curve-peer-key"]
    if (secret is None) != (peer is None):
        raise UserError("--curve-secret-key and --curve-peer-key go together")
    if not _is_local(values["address"]) and secret is None:
        raise UserError(
            f"{values['address']} is not on the loopback interface, so it needs --curve-secret-key and "
            "--curve-peer-key. o2flow-proxy-keys makes such keys."
        )
    address = values["address"].replace("tcp://localhost:", f"tcp://{DEFAULT_HOST}:")  # bind takes no host names
    return ChannelConfig(values["name"], values["method"], address, int(queue_length), secret, peer)


def _parse(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for item in filter(None, map(str.strip, text.strip("; ").split(","))):
        key, _, value = map(str.strip, item.partition("="))
        if key not in _KEYS or not value:
            raise UserError(f"--channel-config takes {'=…, '.join(_KEYS)}=…, not '{item}'.{did_you_mean(key, _KEYS)}")
        if key in values or ";" in value:
            raise UserError(f"--channel-config gives {key} twice, but a proxy has one channel")
        values[key] = value
    return values


def _is_local(address: str) -> bool:
    """No name is looked up, since its meaning may change before the socket is opened."""
    if re.fullmatch("ipc://.+", address):
        return True
    found = _TCP_ADDRESS.fullmatch(address)
    if not found or not 0 < int(found["port"]) < 2**16:
        raise UserError(f"a proxy's address is tcp://HOST:PORT or ipc://PATH, not '{address}'")
    try:
        return found["host"] == "localhost" or ipaddress.ip_address(found["host"].strip("[]")).is_loopback
    except ValueError:
        return False
