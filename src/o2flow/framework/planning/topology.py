"""Derives the channels between devices from their specs, and refuses workflows that cannot run."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from o2flow.errors import UserError
from o2flow.framework.declaring.queries import pattern_of
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec
from o2flow.messages.data_type import Pattern

CONDITIONS_DEVICE = "internal-dpl-ccdb-backend"

_DEVICE_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)  # it becomes part of options and of file names
_CONDITION_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class Channel:
    producer: str
    consumer: str
    inputs: tuple[str, ...]  # the consumer's bindings


@dataclass(frozen=True)
class Topology:
    devices: tuple[DeviceSpec, ...]  # producers ahead of their consumers
    channels: tuple[Channel, ...]

    def device(self, name: str) -> DeviceSpec:
        return next(device for device in self.devices if device.name == name)

    def producers(self, name: str) -> list[str]:
        """In the order of the device's inputs."""
        return [channel.producer for channel in self.channels if channel.consumer == name]

    def consumers(self, name: str) -> list[str]:
        return [channel.consumer for channel in self.channels if channel.producer == name]

    def taken_outputs(self, name: str, consumers: Collection[str]) -> list[DataSpec]:
        """Those of the device that one of these consumers takes."""
        wanted = [
            pattern_of(spec)
            for channel in self.channels
            if channel.producer == name and channel.consumer in consumers
            for spec in self.device(channel.consumer).inputs
            if spec.binding in channel.inputs
        ]
        return [spec for spec in self.device(name).outputs if any(map(pattern_of(spec).overlaps, wanted))]

    def sources_of(self, name: str) -> list[str]:
        """Where the device's timeframes come from."""
        return [other for other in self._reached(name, self.producers) if not self.producers(other)]

    def ends_of(self, name: str) -> list[str]:
        """The last devices that its timeframes reach."""
        return [other for other in self._reached(name, self.consumers) if not self.consumers(other)]

    def chain_of(self, name: str) -> list[str]:
        """The devices that are connected with this one, and so share its timeslices."""
        return self._reached(name, lambda other: self.producers(other) + self.consumers(other))

    def chains(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(tuple(self.chain_of(device.name)) for device in self.devices))

    @property
    def sources(self) -> list[str]:
        return [device.name for device in self.devices if not device.inputs]

    @property
    def condition_clients(self) -> list[str]:
        return [device.name for device in self.devices if device.conditions]

    def _reached(self, start: str, neighbours: Callable[[str], list[str]]) -> list[str]:
        reached, frontier = {start}, {start}
        while frontier := {other for name in frontier for other in neighbours(name)} - reached:
            reached |= frontier
        return [device.name for device in self.devices if device.name in reached]


class _Output(NamedTuple):
    device: str
    position: int  # of the device in the workflow
    spec: DataSpec
    pattern: Pattern


def channel_name(producer: str, consumer: str) -> str:
    return f"from_{producer}_to_{consumer}"


def build_topology(devices: Sequence[DeviceSpec]) -> Topology:
    for name in _repeated(device.name for device in devices):
        raise UserError(f"Name {name} is used twice.")
    for device in devices:
        _check_names(device)
    outputs = [
        _Output(device.name, position, spec, pattern_of(spec))
        for position, device in enumerate(devices)
        for spec in device.outputs
    ]
    _check_one_producer(outputs)
    channels = tuple(channel for device in devices for channel in _input_channels(device, outputs))
    return Topology(_in_dependency_order(devices, channels), channels)


def _check_names(device: DeviceSpec) -> None:
    if not _DEVICE_NAME.fullmatch(device.name) or device.name == CONDITIONS_DEVICE:
        raise UserError(f"'{device.name}' cannot name a device: use up to 100 letters, digits and _.-")
    inputs = {(spec.binding, spec.data_type): None for spec in device.inputs}
    inputs |= {(spec.binding, spec.path): None for spec in device.conditions}
    for binding in _repeated(binding for binding, _ in inputs):
        first, second, *_ = (what for name, what in inputs if name == binding)
        raise UserError(
            f"Found duplicate input binding with different spec.:{binding} {{{second}}}\n"
            f"In device {device.name}, {binding} already stands for {first}."
        )
    for binding in _repeated(spec.binding for spec in device.outputs):
        raise UserError(f"Binding {binding} is used twice in device {device.name}.")
    for condition in device.conditions:
        if not _CONDITION_PATH.fullmatch(condition.path):
            raise UserError(f"'{condition.path}' in device {device.name} is no CCDB path, such as GLO/Config/GRPECS")


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _check_one_producer(outputs: Sequence[_Output]) -> None:
    """A wildcard leaves to other devices the types that they name, so it clashes only with another wildcard."""
    named = defaultdict(list)
    for output in outputs:
        named[output.pattern.data_type].append(output)
    wildcards = itertools.combinations(named.pop(None, []), 2)
    clashes = [(a, b) for a, b in wildcards if a.device != b.device and a.pattern.overlaps(b.pattern)]
    for first, second in clashes + [(same[0], same[1]) for same in named.values() if len(same) > 1]:
        raise UserError(
            f"Found duplicate outputs {first.spec.data_type} in device {first.device} ({first.position}) "
            f"and {second.spec.data_type} in {second.device} ({second.position})"
        )


def _input_channels(device: DeviceSpec, outputs: Sequence[_Output]) -> list[Channel]:
    bindings_by_producer = defaultdict(set)
    for spec in device.inputs:
        matches = _matching_outputs(device, spec, outputs)
        if not matches and not spec.optional:
            raise _missing_producer(device, spec, outputs)
        for output in matches:
            if output.spec.optional and not spec.optional and not spec.many:
                raise UserError(
                    f"{device.name} needs {spec.data_type} in every timeframe, but {output.device} may omit it."
                )
            bindings_by_producer[output.device].add(spec.binding)
    if device.inputs and not bindings_by_producer:
        raise _missing_producer(device, device.inputs[0], outputs)
    return [Channel(producer, device.name, tuple(sorted(names))) for producer, names in bindings_by_producer.items()]


def _matching_outputs(device: DeviceSpec, spec: DataSpec, outputs: Sequence[_Output]) -> list[_Output]:
    pattern = pattern_of(spec)
    matches = [output for output in outputs if pattern.overlaps(output.pattern)]
    if pattern.data_type is None:
        matches = [output for output in matches if output.device != device.name]
    if spec.many and pattern.data_type is None:
        return matches
    named = [output for output in matches if output.pattern.data_type]
    if len(named) > 1:
        raise UserError(
            f"The input {spec.binding}:{spec.data_type} of {device.name} takes one array, but matches "
            f"{', '.join(output.spec.data_type for output in named)}. Name one, or annotate {spec.binding} as dict."
        )
    return named or matches


def _missing_producer(device: DeviceSpec, spec: DataSpec, outputs: Sequence[_Output]) -> UserError:
    candidates = "".join(f"\n-{output.spec.data_type}" for output in outputs if output.device != device.name)
    return UserError(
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
