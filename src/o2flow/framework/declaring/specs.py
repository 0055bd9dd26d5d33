"""What a device declares about itself. The wiring follows from these declarations."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

OptionValue = str | int | float | bool | None
CompletionPolicy = Literal["consumeWhenAll", "consumeWhenAllOrdered", "consumeWhenAny"]


@dataclass(frozen=True)
class OptionSpec:
    name: str
    kind: Literal["text", "integer", "number", "flag", "path", "output-file"]
    help: str = ""
    default: OptionValue = None
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    aliases: tuple[str, ...] = ()  # with their dashes
    refusal: str | None = None  # why anything but the choices is refused
    separator: str = ""  # if the option may be repeated, this joins its values
    is_idle: bool = False  # accepted with any value, without effect

    @property
    def is_obeyed(self) -> bool:
        return self.refusal is None and not self.is_idle


@dataclass(frozen=True)
class DataSpec:
    """An input or an output.

    An optional output may be left out of any timeframe. An optional input may be absent, and needs no producer.
    An input that takes `many` has the key `binding:ORIGIN/DESCRIPTION/subspec` for each type that it matches.
    Outputs may be keyed by their data type in place of their binding, and those of a wildcard must be.
    """

    binding: str  # its name inside the device
    data_type: str  # ORIGIN/DESCRIPTION/subspec, or a wildcard
    optional: bool = False
    many: bool = False


@dataclass(frozen=True)
class Lookalike:
    """A conditions object that users may have in place of the one needed, and what to tell them then."""

    path: str
    hint: str


@dataclass(frozen=True)
class ConditionSpec:
    """An optional one may be absent, at some times or at all. A damaged one is an error all the same."""

    binding: str
    path: str
    lookalike: Lookalike | None = None
    optional: bool = False
    on_demand: bool = False  # fetched only when the device calls `Context.condition`
    needs_time: bool = False  # such an optional one is not done without for data that lacks the time to choose it by


@dataclass(frozen=True)
class DeviceSpec:
    """Code is named as `module:attribute` or `/path/file.py:attribute`, so that only its process has to import it.

    `implementation` is a Source if there are no inputs, else a Processor.
    `check_settings(options, key_values)` runs before any device starts. It raises UserError, or returns
    the keys that it accepts and ignores. It gets those of --configKeyValues that begin with one of `key_prefixes`.
    `built_in` is all that a saved workflow holds of one of o2flow's own devices: its stable name, and then the
    arguments with which the catalogue declares it again.
    One that `obeys_root_layout` finds the pipe's --root-layout among its options, also in `check_settings`.
    `holds` is how many timeframes each of its processes may have in hand. Its producers get the credits for them.
    A reader that `is_fallback` is left out of a workflow in which another device makes its data.
    `prelude(lane)` runs in a thread of each process, while that imports the implementation.
    """

    name: str
    implementation: str
    inputs: tuple[DataSpec, ...] = ()
    outputs: tuple[DataSpec, ...] = ()
    conditions: tuple[ConditionSpec, ...] = ()
    options: tuple[OptionSpec, ...] = ()
    check_settings: str | None = None
    completion_policy: CompletionPolicy = "consumeWhenAll"
    keeps_state: bool = False  # from one timeframe to the next; a device without outputs always does
    key_prefixes: tuple[str, ...] = ()
    built_in: tuple[str, ...] = ()
    obeys_root_layout: bool = False
    has_file_per_lane: bool = False  # a writer that may have lanes, if the user asks for them
    is_fallback: bool = False
    holds: int = 1
    prelude: str | None = None

    @property
    def is_stateless(self) -> bool:
        """Whether any process may handle any timeframe: the condition for lanes and for restarts."""
        return bool(self.inputs and self.outputs) and not self.keeps_state


def conditions_of(devices: Iterable[DeviceSpec]) -> tuple[ConditionSpec, ...]:
    return tuple(spec for device in devices for spec in device.conditions)
