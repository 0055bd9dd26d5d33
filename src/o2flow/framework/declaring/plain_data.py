"""Rebuilds nested dataclasses from the JSON that `dataclasses.asdict` gave, checking types on the way."""

from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")

_type_hints: Any = cache(get_type_hints)


def rebuild(cls: type[T], data: Any) -> T:
    """Raises TypeError if the data does not have the shape of the class. Fields with a default may be left out."""
    hints = _type_hints(cls)
    if not isinstance(data, dict) or data.keys() - hints.keys():
        raise TypeError(f"a {cls.__name__} has the keys {', '.join(hints)}")
    return cls(**{name: _convert(hints[name], value) for name, value in data.items()})


def _convert(hint: Any, data: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and is_dataclass(hint):
        return rebuild(hint, data)
    if origin is tuple and isinstance(data, list):
        return tuple(_convert(arguments[0], item) for item in data)
    if origin is dict and isinstance(data, dict):
        return {key: _convert(arguments[1], value) for key, value in data.items()}
    if origin is UnionType:
        for alternative in arguments:
            with suppress(TypeError):
                return _convert(alternative, data)
    if type(data) is hint or (origin is Literal and data in arguments):
        return data
    raise TypeError(f"{data!r} is no {hint}")
