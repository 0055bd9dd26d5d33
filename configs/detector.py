"""A barrel detector, as its TOML file describes it. The annotations have the ranges that a file must keep to."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

MIN_LAYERS, MAX_LAYERS = 4, 12
MAX_FIELD = 50.0  # kG
MIN_RESOLUTION, MAX_RESOLUTION = 1e-5, 1.0  # cm
MAX_CHIPS = 1 << 16  # a cluster names its chip in 16 bits

_SILICON_RADIATION_LENGTH = 21.82  # g/cm²


@dataclass(frozen=True)
class Material:
    """A thin cylinder, at normal incidence. Units: cm, radiation lengths, g/cm²."""

    radius: Annotated[float, Meta(ge=0.05, le=1000)]
    x_over_x0: Annotated[float, Meta(ge=0, le=0.5)]
    areal_density: Annotated[float, Meta(ge=0, le=50)] = math.nan  # if it is left out, that of silicon

    def __post_init__(self) -> None:
        if math.isnan(self.areal_density):
            object.__setattr__(self, "areal_density", self.x_over_x0 * _SILICON_RADIATION_LENGTH)


@dataclass(frozen=True, kw_only=True)
class Layer(Material):
    """A barrel layer. Its radius and length are nominal: reconstruction takes positions from the geometry."""

    half_length: Annotated[float, Meta(ge=0.1, le=2000)]
    chips: Annotated[int, Meta(ge=0, le=MAX_CHIPS)] = 0  # 0 for a plain cylinder
    half_thickness: Annotated[float, Meta(ge=1e-4, le=100)] = 0.01  # Its points lie within so much of the radius.
    resolution_y: Annotated[float, Meta(ge=MIN_RESOLUTION, le=MAX_RESOLUTION)] = 5e-4
    resolution_z: Annotated[float, Meta(ge=MIN_RESOLUTION, le=MAX_RESOLUTION)] = 5e-4


@dataclass(frozen=True)
class Detector:
    name: Annotated[str, Meta(pattern=r"\S")]
    beam_pipe: Material
    layers: tuple[Layer, ...]
    material_map: Path | None = None
    bz: Annotated[float, Meta(ge=-MAX_FIELD, le=MAX_FIELD)] | None = None  # kG: the nominal field

    @property
    def has_chips(self) -> bool:
        return any(layer.chips for layer in self.layers)
