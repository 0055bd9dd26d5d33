"""Reads and checks a detector's TOML file. docs/how-to/other-detectors.md describes the format."""

import itertools
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from o2flow.configs.detector import Detector, Layer, Material
from o2flow.errors import FormatError, UserError, did_you_mean

VERSION = 1
MIN_LAYERS, MAX_LAYERS = 4, 12
MAX_FIELD = 50.0  # kG
MIN_RESOLUTION, MAX_RESOLUTION = 1e-5, 1.0  # cm

_MAX_BYTES = 1 << 16
_MAX_CHIPS = 1 << 16  # a cluster names its chip in 16 bits
_SILICON_RADIATION_LENGTH = 21.82  # g/cm²

_MATERIAL_RANGES = {"radius": (0.05, 1000.0), "x_over_x0": (0.0, 0.5), "areal_density": (0.0, 50.0)}
_LAYER_RANGES = _MATERIAL_RANGES | {
    "half_length": (0.1, 2000.0),
    "half_thickness": (1e-4, 100.0),
    "resolution_y": (MIN_RESOLUTION, MAX_RESOLUTION),
    "resolution_z": (MIN_RESOLUTION, MAX_RESOLUTION),
    "chips": (0, _MAX_CHIPS),
}


def read_detector(path: Path) -> Detector:
    try:
        return _detector(_parse(path), path)
    except OSError as error:
        raise UserError(f"cannot read the detector {path}: {error.strerror}") from None
    except FormatError as error:
        raise UserError(f"cannot read the detector {path}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    size = path.stat().st_size
    if not path.is_file():
        raise FormatError("it is not a regular file")
    if size > _MAX_BYTES:
        raise FormatError(f"it has {size:,} bytes, and the limit is {_MAX_BYTES:,}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text, which TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid TOML: {error}") from None


def _detector(table: dict[str, Any], path: Path) -> Detector:
    if (version := _number(table.get("version", VERSION), "version", 1, 1000)) != VERSION:
        raise FormatError(f"it has version {version:g}, and this o2flow reads version {VERSION}")
    _check_keys(table, "the file", ("beam_pipe", "layers"), ("version", "name", "bz", "material_map"))
    if not isinstance(table["layers"], list):
        raise FormatError("each layer must be a table of its own, headed [[layers]]")
    if not MIN_LAYERS <= len(table["layers"]) <= MAX_LAYERS:
        raise FormatError(f"it has {len(table['layers'])} layers, and a detector has {MIN_LAYERS} to {MAX_LAYERS}")
    detector = Detector(
        name=_text(table, "name") if "name" in table else path.stem,
        beam_pipe=Material(**_numbers(table["beam_pipe"], "beam_pipe", _MATERIAL_RANGES, ("radius", "x_over_x0"))),
        layers=tuple(_layer(layer, f"layer {number}") for number, layer in enumerate(table["layers"])),
        material_map=_material_map(path, _text(table, "material_map")) if "material_map" in table else None,
        bz=_number(table["bz"], "bz", -MAX_FIELD, MAX_FIELD) if "bz" in table else None,
    )
    _check_order(detector)
    _check_chips(detector)
    return detector


def _layer(table: Any, where: str) -> Layer:
    numbers = _numbers(table, where, _LAYER_RANGES, ("radius", "half_length", "x_over_x0"))
    if (chips := numbers.pop("chips", 0)) % 1:
        raise FormatError(f"chips of {where} must be a whole number, not {chips}")
    return Layer(**numbers, chips=int(chips))


def _numbers(
    table: Any, where: str, ranges: dict[str, tuple[float, float]], required: Collection[str]
) -> dict[str, float]:
    if not isinstance(table, dict):
        raise FormatError(f"{where} must be a table, not {table!r:.40}")
    _check_keys(table, where, required, [key for key in ranges if key not in required])
    numbers = {key: _number(value, f"{key} of {where}", *ranges[key]) for key, value in table.items()}
    return {"areal_density": numbers["x_over_x0"] * _SILICON_RADIATION_LENGTH} | numbers


def _check_keys(table: dict[str, Any], where: str, required: Collection[str], optional: Collection[str]) -> None:
    known = [*required, *optional]
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known) or f" Its keys are {', '.join(known)}."
            raise FormatError(f"{where} has the unknown key {key!r:.40}.{hint}")
    if missing := [key for key in required if key not in table]:
        raise FormatError(f"{where} lacks {' and '.join(missing)}")


def _number(value: Any, what: str, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        advice = ", without quotes" if isinstance(value, str) else ""
        raise FormatError(f"{what} must be a number from {low:g} to {high:g}{advice}, not {value!r:.40}")
    return float(value)


def _text(table: dict[str, Any], key: str) -> str:
    value = table[key]
    if not isinstance(value, str) or not value.strip():
        raise FormatError(f"{key} must be some text in quotes, not {value!r:.40}")
    return value


def _material_map(detector_path: Path, name: str) -> Path:
    path = detector_path.absolute().parent / name
    if not path.is_file():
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
    if sum(chips) > _MAX_CHIPS:
        raise FormatError(f"its layers have {sum(chips):,} chips, and the limit is {_MAX_CHIPS:,}")
