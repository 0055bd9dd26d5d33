"""Checks what callers pass in."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.backends import BACKEND_NAMES
from o2flow.configs.detector import Detector
from o2flow.errors import UserError
from o2flow.framework.conditions.settings import FILE_SCHEME
from o2flow.framework.log import log
from o2flow.io.names import is_url
from o2flow.io.numbers import converted
from o2flow.its.settings import Settings, make_settings
from o2flow.messages.arrays import given_array

Keys = Mapping[str, str | float]


def check_device(device: str) -> None:
    if device not in BACKEND_NAMES:
        raise UserError(f"the device must be one of {', '.join(BACKEND_NAMES)}, not {device!r}")


def conditions_url(conditions: str | os.PathLike[str] | None) -> str | None:
    place = None if conditions is None else os.fspath(conditions)
    return place if place is None or is_url(place) else FILE_SCHEME + place


def key_texts(keys: Keys | None) -> dict[str, str]:
    if not isinstance(keys or {}, Mapping):
        raise UserError(f'keys must be a dict, such as {{"Group.key": 3}}, not {keys!r:.80}')
    return {key: str(value) for key, value in (keys or {}).items()}


@contextmanager
def logged_warnings() -> Iterator[None]:
    """What code that devices share logs as a warning becomes Python's."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            warnings.warn(record.getMessage(), stacklevel=1)
        return record.levelno != logging.WARNING

    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)


def its_settings(
    mode: str | None, beam_type: str | None, keys: Keys | None, detector: Detector | None = None
) -> Settings:
    if mode is None and "ITSCATrackerParam.trackingMode" not in (keys or {}):
        mode = "async"
    settings = make_settings(mode, beam_type, key_texts(keys), detector)
    if settings.needs_workflow:
        raise UserError("the keys dropTFUponFailure, printMemory and saveTimeBenchmarks are only for workflows")
    return settings


def column(
    name: str,
    values: Any,
    dtype: DTypeLike,
    length: int | None = None,
    below: int | None = None,
    library: ModuleType = np,
) -> NDArray[Any]:
    """A list of numbers in any type that holds their values, on the host or on a GPU, as an array of the library."""
    if np.ma.is_masked(values):
        raise UserError(f"{name} has masked values")
    array = given_array(name, values, library)
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "one dimension" if length is None else f"{length:,} values"
        raise UserError(f"{name} must have {wanted}, but has the shape {array.shape}")
    array = converted(name, array, dtype)
    if below is not None and len(array) and array.max() >= below:
        raise UserError(f"{name}[{array.argmax()}] is {array.max()}, and must be below {below}")
    return array
