"""Reads the spec of a user's device from its signature."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PosixPath
from typing import Any, get_args, get_origin

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.common_options import SHARED_OPTIONS
from o2flow.framework.declaring.queries import parse_query, pattern_of
from o2flow.framework.declaring.specs import CompletionPolicy, DataSpec, DeviceSpec, OptionSpec

DECLARATION = "__o2flow_device__"  # saved workflows hold this name
TIMING = "timing"

_KINDS: dict[type, Any] = {bool: "flag", int: "integer", float: "number", str: "text"}
_TAKEN_NAMES = {"help", "version", *(option.name for option in SHARED_OPTIONS)}

Parameters = Mapping[str, inspect.Parameter]


class OutputFile(PosixPath):
    pass


@dataclass(frozen=True)
class Declaration:
    code: Callable[..., Any]
    inputs: str
    outputs: str
    name: str | None
    completion_policy: CompletionPolicy

    def __call__(self, context: Any) -> Any:
        """In the device's process, this is its constructor."""
        from o2flow.framework.runtime.user_devices import UserProcessor, UserSource  # these need numpy

        spec = spec_of(self.code)
        return (UserProcessor if spec.inputs else UserSource)(self, spec, context)

    @property
    def data_parameters(self) -> Parameters:
        if not inspect.isclass(self.code):
            return _parameters(self.code)
        if not (process := getattr(self.code, "process", None)):
            raise UserError(f"the class {self.code.__name__} needs a method process, which takes its inputs")
        return dict(list(_parameters(process).items())[1:])

    @property
    def option_parameters(self) -> Parameters:
        specs, conditions = parse_query(self.inputs)
        given = {TIMING, *(spec.binding for spec in specs), *(condition.binding for condition in conditions)}
        return {name: parameter for name, parameter in _parameters(self.code).items() if name not in given}


def option_name(parameter: str) -> str:
    return parameter.replace("_", "-")


def spec_of(code: Callable[..., Any]) -> DeviceSpec:
    declaration: Declaration | None = getattr(code, DECLARATION, None)
    if declaration is None:
        raise UserError(f"{getattr(code, '__name__', code)} is no device: declare it with @device(…)")
    code = declaration.code
    name = declaration.name or option_name(re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", code.__name__)).lower()
    (inputs, conditions), parameters = parse_query(declaration.inputs), declaration.data_parameters
    for binding in [*(spec.binding for spec in inputs), *(condition.binding for condition in conditions)]:
        if binding not in parameters or binding == TIMING:
            raise UserError(f"{name} has no parameter for its input {binding}.{did_you_mean(binding, parameters)}")
    if inspect.isgeneratorfunction(code) == bool(inputs) or (not inputs and (conditions or TIMING in parameters)):
        raise UserError(
            f"{name} must either have inputs of the timeframe and return its outputs, "
            "or have no inputs, conditions or timing and yield them"
        )
    if declaration.completion_policy not in get_args(CompletionPolicy):
        raise UserError(f"the completion policy of {name} must be one of {', '.join(get_args(CompletionPolicy))}")
    options = declaration.option_parameters.values()
    return DeviceSpec(
        name,
        _location(code),
        inputs=tuple(replace(spec, many=_is_mapping(parameters[spec.binding].annotation)) for spec in inputs),
        outputs=_outputs(name, declaration.outputs),
        conditions=conditions,
        options=tuple(_option(name, parameter) for parameter in options),
        completion_policy=declaration.completion_policy,
        keeps_state=inspect.isclass(code) or any(isinstance(each.default, OutputFile) for each in options),
    )


def _parameters(code: Callable[..., Any]) -> Parameters:
    return inspect.signature(code, eval_str=True).parameters


def _is_mapping(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) in (dict, Mapping)


def _location(code: Callable[..., Any]) -> str:
    module = sys.modules[code.__module__]
    file = getattr(module, "__file__", None)
    if not file or not Path(file).is_file() or "<" in code.__qualname__:
        raise UserError(f"{code.__name__} must stand at the top level of a file, from which its process loads it")
    place = module.__spec__.name if module.__spec__ and module.__package__ else Path(file).resolve()
    return f"{place}:{code.__qualname__}.{DECLARATION}"


def _outputs(device: str, query: str) -> tuple[DataSpec, ...]:
    specs, conditions = parse_query(query)
    whole = [
        replace(spec, data_type=f"{spec.data_type}/0") if spec.data_type.count("/") == 1 else spec for spec in specs
    ]
    if conditions or not all(pattern_of(spec).data_type for spec in whole):
        raise UserError(f"the outputs of {device} must each be binding:ORIGIN/DESCRIPTION/subspec, unlike '{query}'")
    return tuple(whole)


def _option(device: str, parameter: inspect.Parameter) -> OptionSpec:
    name, default = option_name(parameter.name), parameter.default
    if name in _TAKEN_NAMES:
        raise UserError(f"the parameter {parameter.name} of {device} needs another name: all commands have --{name}")
    if isinstance(default, OutputFile):
        return OptionSpec(name, "output-file", "A file.", str(default))
    if isinstance(default, Path):
        return OptionSpec(name, "path", "A path.", str(default))
    annotated = [kind for kind in (parameter.annotation, *get_args(parameter.annotation)) if kind in _KINDS]
    kind = _KINDS.get(annotated[0] if annotated else str if default is None else type(default))
    if kind is None or default is True or default is parameter.empty:
        raise UserError(
            f"the parameter {parameter.name} of {device} is no input, so as an option it needs a default: "
            "a number, a text, a path, None or False"
        )
    return OptionSpec(name, kind, f"Of {device}.", default)
