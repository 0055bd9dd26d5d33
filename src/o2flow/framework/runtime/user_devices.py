"""Runs a user's function or class as a Source or a Processor."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.declaring.user_specs import TIMING, Declaration, OutputFile, option_name
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes, by_data_type
from o2flow.framework.runtime.sender import LARGE_PAYLOAD_BYTES
from o2flow.messages.arrays import Array, on_host
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table


class UserSource(Source):
    def __init__(self, declaration: Declaration, spec: DeviceSpec, context: Context) -> None:
        self._spec, self._clock = spec, context.clock
        self._items = declaration.code(**_options(declaration, context))

    def timeframes(self) -> Timeframes:
        for counter, item in enumerate(self._items):
            if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], Timing):
                yield Timing(*map(int, item[0])), _outputs(self._spec, item[1])
            else:
                yield self._clock.timing(counter, self._clock.nominal_orbit(counter)), _outputs(self._spec, item)


class UserProcessor(Processor):
    def __init__(self, declaration: Declaration, spec: DeviceSpec, context: Context) -> None:
        self._spec, self._takes_timing = spec, TIMING in declaration.data_parameters
        self._process, self._finish = declaration.code, None
        self._arguments = _options(declaration, context)
        self._rooms: dict[str, Array] = {}
        if inspect.isclass(declaration.code):
            instance: Any = declaration.code(**self._arguments)
            self._process, self._finish, self._arguments = instance.process, getattr(instance, "finish", None), {}

    def update_condition(self, binding: str, content: bytes) -> None:
        self._arguments[binding] = content

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        inputs = {
            key: self._records(key, value) if isinstance(value, Table) else value for key, value in inputs.items()
        }
        data: dict[str, Any] = {
            spec.binding: by_data_type(inputs, spec.binding) if spec.many else inputs.get(spec.binding)
            for spec in self._spec.inputs
        }
        if self._takes_timing:
            data[TIMING] = timing
        return _outputs(self._spec, self._process(**self._arguments, **data))

    def finish(self) -> None:
        if self._finish:
            self._finish()

    def _records(self, key: str, table: Table) -> Array:
        """Users' devices get a table as its records. Like a payload's, their memory is reused if they are large."""
        if table.nbytes < LARGE_PAYLOAD_BYTES:
            records = np.asarray(table)
        else:
            room = self._rooms.get(key)
            if room is None or room.dtype != table.dtype or len(room) < len(table):
                room = self._rooms[key] = np.zeros(len(table) + len(table) // 4, table.dtype)
            records = table.to_records(room)
        records.setflags(write=False)
        return records


def _options(declaration: Declaration, context: Context) -> dict[str, Any]:
    values = {}
    for name, parameter in declaration.option_parameters.items():
        value = context.options[option_name(name)]
        if isinstance(parameter.default, Path):
            value = context.stage_output(Path(value)) if isinstance(parameter.default, OutputFile) else Path(value)
        values[name] = value
    return values


def _outputs(spec: DeviceSpec, result: Any) -> Arrays:
    if result is None:
        return {}
    if isinstance(result, Mapping):
        return {binding: on_host(value) for binding, value in result.items() if value is not None}
    if len(spec.outputs) != 1:
        raise TypeError(f"{spec.name} has {len(spec.outputs)} outputs, so it must give a dict by binding, or None")
    return {spec.outputs[0].binding: on_host(result)}
