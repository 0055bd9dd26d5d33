"""What a device declares about itself. The wiring follows from these declarations."""

from dataclasses import dataclass
from typing import Literal

OptionValue = str | int | float | bool | None


@dataclass(frozen=True)
class OptionSpec:
    name: str
    kind: Literal["text", "integer", "number", "flag"]
    help: str = ""
    default: OptionValue = None
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    aliases: tuple[str, ...] = ()  # with their dashes
    refusal: str | None = None  # why anything but the choices is refused


def lacking(name: str, reason: str, *, but: tuple[str, ...] = (), aliases: tuple[str, ...] = ()) -> OptionSpec:
    """An O2 option that is refused, but for the values that ask for what o2flow does anyway."""
    return OptionSpec(name, "text", choices=but, aliases=aliases, refusal=reason)


def lacking_flag(name: str, reason: str, *, aliases: tuple[str, ...] = ()) -> OptionSpec:
    return OptionSpec(name, "flag", aliases=aliases, refusal=reason)


@dataclass(frozen=True)
class DataSpec:
    """An input or an output.

    An optional output may be left out of any timeframe. An optional input may be absent, and needs no producer.
    """

    binding: str  # its name inside the device
    data_type: str  # ORIGIN/DESCRIPTION/subspec
    optional: bool = False


@dataclass(frozen=True)
class Lookalike:
    """A conditions object that users may have in place of the one needed, and what to tell them then."""

    path: str
    hint: str


@dataclass(frozen=True)
class ConditionSpec:
    binding: str
    path: str
    lookalike: Lookalike | None = None


@dataclass(frozen=True)
class DeviceSpec:
    """Code is named as `module:attribute`, so that only the process that runs it has to import it.

    `implementation` is a Source if there are no inputs, else a Processor.
    `check_settings(options, key_values)` runs before any device starts. It raises UserError, or returns
    the keys that it accepts and ignores. Only devices that have it take --configKeyValues: all keys, or those that
    the function names with `takes_keys`.
    """

    name: str
    implementation: str
    inputs: tuple[DataSpec, ...] = ()
    outputs: tuple[DataSpec, ...] = ()
    conditions: tuple[ConditionSpec, ...] = ()
    options: tuple[OptionSpec, ...] = ()
    check_settings: str | None = None
