"""Parses command lines by option specs, with click."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import click
from click.core import ParameterSource

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import OptionSpec, OptionValue
from o2flow.framework.declaring.typed import Typed

_LEAST_LIKENESS = 0.7


class SpecOption(click.Option):
    def __init__(self, spec: OptionSpec) -> None:
        self.spec = spec
        typed: dict[str, Any] = {"is_flag": True}
        if spec.kind != "flag":
            typed = {"type": _click_type(spec), "default": spec.default, "show_default": True}
        if spec.separator:
            typed = {"multiple": True}
        names = [f"--{spec.name}", *spec.aliases, spec.name.replace("-", "_")]
        super().__init__(names, help=spec.help, hidden=not spec.is_obeyed, **typed)


def given_values(context: click.Context) -> Typed:
    typed = Typed()
    for option in context.command.params:
        name = option.name or ""
        if isinstance(option, SpecOption) and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            spec = option.spec
            value = spec.separator.join(context.params[name]) if spec.separator else context.params[name]
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"--{spec.name} must be finite, not {value}")
            typed.add(spec, value)
    return typed


def checked_values(specs: Sequence[OptionSpec], values: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Users edit saved workflows, so their values are read again as if they had been typed."""
    flags = {spec.name for spec in specs if spec.kind == "flag"}
    words = [
        f"--{name}" if name in flags and value is True else f"--{name}={value}"
        for name, value in values.items()
        if name not in flags or value is not False
    ]
    return _parse_words(specs, words) if words else {}


def parse_quoted_options(specs: Iterable[OptionSpec], text: str) -> Typed:
    """Read the string of --<device> "…", split as a shell would."""
    try:
        return _parse_words(specs, shlex.split(text))
    except ValueError as error:
        raise UserError(str(error)) from None


def _parse_words(specs: Iterable[OptionSpec], words: list[str]) -> Typed:
    command = click.Command(None, params=[*map(SpecOption, first_of_each_name(specs))], add_help_option=False)
    try:
        return given_values(command.make_context(None, words))
    except click.NoSuchOption as error:
        raise unknown_option(error.option_name, listed_names(command.params)) from None
    except click.UsageError as error:
        raise UserError(error.format_message()) from None


def first_of_each_name(specs: Iterable[OptionSpec]) -> list[OptionSpec]:
    by_name: dict[str, OptionSpec] = {}
    for spec in specs:
        by_name.setdefault(spec.name, spec)
    return [*by_name.values()]


def listed_names(options: Sequence[click.Parameter]) -> list[str]:
    """The spellings worth suggesting."""
    return [name for option in options if not getattr(option, "hidden", False) for name in option.opts]


def unknown_option(name: str, known: Iterable[str]) -> UserError:
    return UserError(f"unrecognised option '{name}'.{option_hint(name, known)}")


def option_hint(name: str, known: Iterable[str]) -> str:
    """The dashes that all options share must not make two of them alike."""
    word = name.lstrip("-").lower()
    near = (each for each in known if SequenceMatcher(None, word, each.lstrip("-").lower()).ratio() >= _LEAST_LIKENESS)
    return did_you_mean(name, near)


def _click_type(spec: OptionSpec) -> Any:
    if spec.kind == "integer":
        return int if spec.minimum is None else click.IntRange(min=spec.minimum)
    if spec.kind == "number":
        return float if spec.minimum is None else click.FloatRange(min=spec.minimum)
    return click.Choice(spec.choices, case_sensitive=True) if spec.choices and spec.refusal is None else str
