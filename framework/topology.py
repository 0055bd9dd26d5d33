"""Derives the channels between devices from their specs, and refuses workflows that cannot run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from o2flow.errors import UserError
from o2flow.framework.specs import DataSpec, DeviceSpec
from o2flow.messages.data_type import DataType


class MissingProducerError(UserError):
    pass


@dataclass(frozen=True)
class Channel:
    producer: str
    consumer: str
    outputs: tuple[str, ...]  # the producer's bindings


@dataclass(frozen=True)
class Topology:
    devices: tuple[DeviceSpec, ...]  # producers ahead of their consumers
    channels: tuple[Channel, ...]


_Producers = dict[DataType, tuple[str, DataSpec]]


def channel_name(producer: str, consumer: str) -> str:
    return f"from_{producer}_to_{consumer}"


def build_topology(devices: Sequence[DeviceSpec]) -> Topology:
    _check_names(devices)
    producers = _producers(devices)
    channels = tuple(channel for device in devices for channel in _input_channels(device, producers))
    return Topology(_in_dependency_order(devices, channels), channels)


def _check_names(devices: Sequence[DeviceSpec]) -> None:
    for name in _repeated([device.name for device in devices]):
        raise UserError(f"Name {name} is used twice.")
    for device in devices:
        for specs in (device.inputs, device.outputs, device.conditions):
            for binding in _repeated([spec.binding for spec in specs]):
                raise UserError(f"Binding {binding} is used twice in device {device.name}.")


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _data_type(spec: DataSpec) -> DataType:
    try:
        return DataType.parse(spec.data_type)
    except ValueError as error:
        raise UserError(str(error)) from None


def _producers(devices: Sequence[DeviceSpec]) -> _Producers:
    names = [device.name for device in devices]
    producers: _Producers = {}
    for index, device in enumerate(devices):
        for output in device.outputs:
            data_type = _data_type(output)
            if data_type in producers:
                other, _ = producers[data_type]
                raise UserError(
                    f"Found duplicate outputs {data_type} in device {other} ({names.index(other)}) "
                    f"and {data_type} in {device.name} ({index})"
                )
            producers[data_type] = device.name, output
    return producers


def _input_channels(device: DeviceSpec, producers: _Producers) -> list[Channel]:
    outputs_by_producer = defaultdict(set)
    for spec in device.inputs:
        if _data_type(spec) in producers:
            producer, output = producers[_data_type(spec)]
            if output.optional and not spec.optional:
                raise UserError(f"{device.name} needs {spec.data_type} in every timeframe, but {producer} may omit it.")
            outputs_by_producer[producer].add(output.binding)
        elif not spec.optional:
            raise _missing_producer(device, spec, producers)
    if device.inputs and not outputs_by_producer:
        raise _missing_producer(device, device.inputs[0], producers)
    return [Channel(producer, device.name, tuple(sorted(names))) for producer, names in outputs_by_producer.items()]


def _missing_producer(device: DeviceSpec, spec: DataSpec, producers: _Producers) -> MissingProducerError:
    candidates = "".join(f"\n-{data_type}" for data_type, (name, _) in producers.items() if name != device.name)
    return MissingProducerError(
        f'No matching output found for {spec.data_type} as requested by data processor "{device.name}". '
        f"Candidates:{candidates}"
    )


def _in_dependency_order(devices: Sequence[DeviceSpec], channels: Sequence[Channel]) -> tuple[DeviceSpec, ...]:
    by_name = {device.name: device for device in devices}
    sorter: TopologicalSorter[str] = TopologicalSorter({name: [] for name in by_name})
    for channel in channels:
        if channel.producer == channel.consumer:
            raise UserError(f"{channel.consumer} depends on itself")
        sorter.add(channel.consumer, channel.producer)
    try:
        return tuple(by_name[name] for name in sorter.static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise UserError(f"{cycle[0]} has circular dependency with {cycle[1]}: {' -> '.join(cycle)}") from None
