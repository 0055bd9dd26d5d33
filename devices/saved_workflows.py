"""Reads a workflow from its JSON form, as an earlier command of the pipe prints it or as a user has saved it."""

import json
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from o2flow.devices.catalogue import declare
from o2flow.devices.o2_vocabulary import O2Vocabulary
from o2flow.devices.old_workflows import OLD_VERSIONS, migrated
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.declaring.workflow import FORMAT_VERSION, Stage, Workflow

T = TypeVar("T")


@dataclass(frozen=True)
class _BuiltIn:
    name: str
    built_in: tuple[str, ...]


def from_json(text: str) -> Workflow:
    try:
        plain = json.loads(text)
        if (version := plain.get("version")) not in (*OLD_VERSIONS, FORMAT_VERSION):
            advice = "It is older than the first release: save it again from its commands."
            raise UserError(
                f"the workflow on stdin has format version {version}, and this o2flow reads versions "
                f"{OLD_VERSIONS[0]} to {FORMAT_VERSION}. "
                + (advice if version == 1 else "All commands of a pipe must come from one installation.")
            )
        devices = _converted(plain.get("workflow"), list[dict[str, Any]], "its devices")
        stages = _converted(plain.get("metadata"), tuple[Stage, ...], "its commands")
        workflow = Workflow(tuple(map(_device, devices)), stages)
        return replace(workflow if version == FORMAT_VERSION else migrated(workflow), vocabulary=O2Vocabulary())
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"the workflow on stdin is cut short or damaged: {error}") from None


def _device(plain: dict[str, Any]) -> DeviceSpec:
    subject = f"the device {plain.get('name')}"
    if "built_in" not in plain:
        return _converted(plain, DeviceSpec, subject)
    saved = _converted(plain, _BuiltIn, subject)
    try:
        return replace(declare(saved.built_in), name=saved.name)
    except (ValueError, TypeError):
        raise ValueError(f"in {subject}: {list(saved.built_in)} declares no built-in device") from None


def _converted(plain: Any, kind: type[T], subject: str) -> T:
    try:
        value = msgspec.convert(plain, kind)
        _refuse_unknown_keys(plain, msgspec.to_builtins(value))
    except ValueError as error:
        raise ValueError(f"in {subject}: {error}") from None
    return value


def _refuse_unknown_keys(plain: Any, known: Any) -> None:
    """Users edit these files, and msgspec passes over what a dataclass lacks."""
    if isinstance(plain, dict):
        for key, value in plain.items():
            if key not in known:
                raise ValueError(f"`{key}` is none of the keys {', '.join(known)}")
            _refuse_unknown_keys(value, known[key])
    elif isinstance(plain, list):
        for pair in zip(plain, known, strict=True):
            _refuse_unknown_keys(*pair)
