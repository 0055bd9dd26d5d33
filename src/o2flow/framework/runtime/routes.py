"""Between a device's bindings and the data types on its channels."""

from collections.abc import Mapping
from functools import lru_cache

from o2flow.errors import UserError
from o2flow.framework.declaring.queries import pattern_of
from o2flow.framework.device import Arrays
from o2flow.framework.log import log
from o2flow.framework.planning.topology import Topology
from o2flow.messages.arrays import Array
from o2flow.messages.data_type import DataType
from o2flow.messages.table import Table

_remembered = lru_cache(maxsize=4096)  # a proxy's peer chooses the types, so their number has no limit


class OutputRoutes:
    def __init__(self, topology: Topology, name: str) -> None:
        self._name = name
        self._patterns = {spec.binding: pattern_of(spec) for spec in topology.device(name).outputs}
        device, taken = topology.device(name), topology.taken_outputs(name, topology.consumers(name))
        self.consumed = {spec.binding for spec in taken}
        # A user's device is held to its declaration, so that a slip shows before a consumer is added.
        required = [
            pattern_of(spec).data_type for spec in (taken if device.built_in else device.outputs) if not spec.optional
        ]
        self._required = set(filter(None, required))
        self._wanted = {
            channel.consumer: [
                pattern_of(spec) for spec in topology.device(channel.consumer).inputs if spec.binding in channel.inputs
            ]
            for channel in topology.channels
            if channel.producer == name
        }
        self._other_producers = {
            pattern_of(spec).data_type: device.name
            for device in topology.devices
            for spec in device.outputs
            if device.name != name
        }
        self._data_type, self.consumers_of = _remembered(self._find_data_type), _remembered(self._find_consumers)

    def by_type(self, timeslice: int, outputs: Arrays) -> dict[DataType, Array | Table]:
        arrays = {self._data_type(key): array for key, array in outputs.items()}
        for data_type in self._required - arrays.keys():
            raise ValueError(
                f"Expected Lifetime::Timeframe data {data_type} was not created "
                f"for timeslice {timeslice} and might result in dropped timeframes"
            )
        return arrays

    def _find_data_type(self, key: str) -> DataType:
        if key in self._patterns and (named := self._patterns[key].data_type):
            return named
        data_type = DataType.parse(key) if "/" in key else None
        if not data_type or not any(pattern.matches(data_type) for pattern in self._patterns.values()):
            raise ValueError(
                f"The output {key} is not declared: {self._name} has {', '.join(self._patterns) or 'none'}"
            )
        return data_type

    def _find_consumers(self, data_type: DataType) -> list[str]:
        if other := self._other_producers.get(data_type):
            log.warning("%s is left out here, since %s produces it", data_type, other)
            return []
        return [name for name, patterns in self._wanted.items() if any(p.matches(data_type) for p in patterns)]


class InputRoutes:
    def __init__(self, topology: Topology, name: str) -> None:
        self._specs = topology.device(name).inputs
        self._producers = topology.producers(name)
        self._required = {
            f"{spec.binding}:{pattern_of(spec).data_type}" if spec.many else spec.binding: spec.data_type
            for spec in self._specs
            if not spec.optional and (not spec.many or pattern_of(spec).data_type)
        }
        self._keys = _remembered(self._find_keys)

    def by_binding(self, arrays: Mapping[DataType, Array | Table]) -> Arrays:
        inputs = {}
        for data_type, array in arrays.items():
            for key in self._keys(data_type):
                if key in inputs:
                    raise UserError(f"The input {key} takes one array, but {data_type} is a second that matches it")
                inputs[key] = array
        return inputs

    def complete(self, timeslice: int, arrays: Mapping[DataType, Array | Table]) -> Arrays:
        """Behind a wildcard, only the data shows whether an input has a producer."""
        inputs = self.by_binding(arrays)
        if missing := self._required.keys() - inputs.keys():
            absent = ", ".join(sorted(self._required[key] for key in missing))
            raise UserError(f"Timeslice {timeslice} has come from {', '.join(self._producers)} without {absent}")
        return inputs

    def _find_keys(self, data_type: DataType) -> set[str]:
        matching = [spec for spec in self._specs if pattern_of(spec).matches(data_type)]
        return {f"{spec.binding}:{data_type}" if spec.many else spec.binding for spec in matching}
