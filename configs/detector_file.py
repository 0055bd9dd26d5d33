"""Reads and checks a detector's TOML file. docs/how-to/other-detectors.md describes the format."""

import itertools
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from o2flow.configs.detector import MAX_CHIPS, MAX_LAYERS, MIN_LAYERS, Detector, Layer, Material
from o2flow.errors import FormatError, UserError, did_you_mean

VERSION = 1

_MAX_BYTES = 1 << 16


def read_detector(path: Path) -> Detector:
    try:
        return _detector(_parse(path), path)
    except OSError as error:
        raise UserError(f"cannot read the detector {path}: {error.strerror}") from None
    except (FormatError, msgspec.ValidationError) as error:
        raise UserError(f"cannot read the detector {path}: {str(error).replace('`$.', '`')}") from None


def _parse(path: Path) -> dict[str, Any]:
    size = path.stat().st_size
    if not path.is_file():
        raise FormatError("it is not a regular file")
    if size > _MAX_BYTES:
        raise FormatError(f"it has {size:,} bytes, and the limit is {_MAX_BYTES:,}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=_number)
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text, which TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid TOML: {error}") from None


def _detector(table: dict[str, Any], path: Path) -> Detector:
    if type(version := table.pop("version", VERSION)) is not int:
        raise FormatError(f"version must be a whole number, without quotes, not {version!r:.40}")
    if version != VERSION:
        raise FormatError(f"it has version {version}, and this o2flow reads version {VERSION}")
    if not isinstance(layers := table.get("layers", []), list):
        raise FormatError("each layer must be a table of its own, headed [[layers]]")
    _check_keys(table, "the file", Detector, "version")
    _check_keys(table.get("beam_pipe"), "beam_pipe", Material)
    for number, layer in enumerate(layers):
        _check_keys(layer, f"layer {number}", Layer)
    detector = msgspec.convert({"name": path.stem} | table, Detector, dec_hook=lambda _, name: _map_file(path, name))
    if not MIN_LAYERS <= len(layers) <= MAX_LAYERS:
        raise FormatError(f"it has {len(layers)} layers, and a detector has {MIN_LAYERS} to {MAX_LAYERS}")
    _check_order(detector)
    _check_chips(detector)
    return detector


def _check_keys(table: object, where: str, kind: Any, *further_keys: str) -> None:
    """msgspec passes over keys that a dataclass lacks."""
    known = [*further_keys, *(field.name for field in fields(kind))]
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            hint = did_you_mean(key, known) or f" Its keys are {', '.join(known)}."
            raise FormatError(f"{where} has the unknown key {key!r:.40}.{hint}")


def _number(text: str) -> float:
    """So that a count may be written as 9.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _map_file(detector_path: Path, name: object) -> Path:
    if not (path := detector_path.absolute().parent / str(name)).is_file():
        raise FormatError(f"its material_map {path} is not a file")
    return path


def _check_order(detector: Detector) -> None:
    first = detector.layers[0]
    if first.radius - first.half_thickness <= detector.beam_pipe.radius:
        raise FormatError(f"layer 0 ({_span(first)}) must lie outside beam_pipe (radius {detector.beam_pipe.radius:g})")
    for number, (inner, outer) in enumerate(itertools.pairwise(detector.layers), 1):
        if outer.radius - outer.half_thickness <= inner.radius + inner.half_thickness:
            raise FormatError(
                f"layer {number} ({_span(outer)}) must lie outside layer {number - 1} ({_span(inner)}): "
                "list the layers by rising radius, without overlap"
            )


def _span(layer: Layer) -> str:
    return f"radius {layer.radius:g} ± half_thickness {layer.half_thickness:g}"


def _check_chips(detector: Detector) -> None:
    chips = [layer.chips for layer in detector.layers]
    if detector.has_chips and 0 in chips:
        raise FormatError(f"layer {chips.index(0)} has no chips, but others have: give chips for all layers or none")
    if sum(chips) > MAX_CHIPS:
        raise FormatError(f"its layers have {sum(chips):,} chips, and the limit is {MAX_CHIPS:,}")
