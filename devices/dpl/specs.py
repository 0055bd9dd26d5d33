"""The declarations of the devices that carry any data: the proxies, and the writer and reader of timeframe files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.common.options import INPUT_DIR, OUTPUT_DIR, REPLAY_OPTIONS
from o2flow.devices.dpl.proxy_channel import DEFAULT_HOST, DEFAULT_PORT, input_channel, output_channel
from o2flow.errors import UserError
from o2flow.framework.declaring.queries import parse_query, query_of
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, OptionSpec

DATASPEC = OptionSpec("dataspec", "text", 'Which data, as "binding:ORIGIN/DESCRIPTION/subspec;…"; * is all.', "*")

_FILE_NAME = "timeframes.o2tf"
_CHANNEL_OPTIONS = (
    OptionSpec("channel-config", "text", '"type=push|pull|pair,method=bind|connect,address=tcp://HOST:PORT"', ""),
    OptionSpec("curve-secret-key", "text", "This side's NAME.key_secret. Needed beyond the loopback interface."),
    OptionSpec("curve-peer-key", "text", "The other side's NAME.key."),
)

OUTPUT_PROXY = DeviceSpec(
    "dpl-output-proxy",
    "o2flow.devices.dpl.proxies:OutputProxy",
    options=(
        *_CHANNEL_OPTIONS,
        OptionSpec("proxy-channel-name", "text", "The channel's name in the log.", "downstream"),
        OptionSpec(
            "output-proxy-method", "text", "The method, unless --channel-config says.", "bind", ("bind", "connect")
        ),
        OptionSpec("output-proxy-address", "text", "The host, unless --channel-config says.", DEFAULT_HOST),
        OptionSpec("default-port", "integer", "The port, unless --channel-config says.", DEFAULT_PORT),
    ),
    check_settings=f"{__name__}:check_output_proxy",
)
INPUT_PROXY = DeviceSpec(
    "readout-proxy",
    "o2flow.devices.dpl.proxies:InputProxy",
    options=(
        *_CHANNEL_OPTIONS,
        OptionSpec("inject-missing-data", "flag", "Send empty arrays for what --dataspec names and lacks.", False),
        OptionSpec("throwOnUnmatched", "flag", "Fail at data that --dataspec does not match.", False),
    ),
    check_settings=f"{__name__}:check_input_proxy",
)
TIMEFRAME_WRITER = DeviceSpec(
    "timeframe-writer",
    "o2flow.devices.dpl.timeframe_files:Recorder",
    options=(OptionSpec("outfile", "text", "The timeframe file.", _FILE_NAME), OUTPUT_DIR),
)
TIMEFRAME_READER = DeviceSpec(
    "timeframe-reader",
    "o2flow.devices.dpl.timeframe_files:Player",
    options=(OptionSpec("infile", "text", "The timeframe file.", _FILE_NAME), INPUT_DIR, *REPLAY_OPTIONS),
)


def name_option(name: str, device: DeviceSpec) -> OptionSpec:
    return OptionSpec(name, "text", "The device's name, which must be unique in its workflow.", device.name)


def taking(device: DeviceSpec, name: str, dataspec: str, is_sporadic: bool = False) -> DeviceSpec:
    inputs = tuple(replace(spec, many=True) for spec in _data_specs(dataspec, is_sporadic))
    return replace(device, name=name, inputs=inputs, built_in=(device.name, query_of(inputs)))


def giving(device: DeviceSpec, name: str, dataspec: str, is_sporadic: bool = False) -> DeviceSpec:
    outputs = _data_specs(dataspec, is_sporadic)
    return replace(device, name=name, outputs=outputs, built_in=(device.name, query_of(outputs)))


def check_output_proxy(options: Mapping[str, Any], _: Mapping[str, str]) -> tuple[str, ...]:
    output_channel(options)
    return ()


def check_input_proxy(options: Mapping[str, Any], _: Mapping[str, str]) -> tuple[str, ...]:
    input_channel(options)
    return ()


def _data_specs(dataspec: str, is_sporadic: bool) -> tuple[DataSpec, ...]:
    specs, conditions = parse_query(dataspec)
    if conditions or not specs:
        raise UserError(f"--dataspec must name data of the timeframe, and no conditions, unlike '{dataspec}'")
    return tuple(replace(spec, optional=spec.optional or is_sporadic) for spec in specs)
