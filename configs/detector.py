"""A barrel detector, as its TOML file describes it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Material:
    """A thin cylinder, at normal incidence. Units: cm, radiation lengths, g/cm²."""

    radius: float
    x_over_x0: float
    areal_density: float


@dataclass(frozen=True)
class Layer(Material):
    """A barrel layer. Its radius and length are nominal: reconstruction takes positions from the geometry."""

    half_length: float
    chips: int = 0  # 0 for a plain cylinder
    half_thickness: float = 0.01  # Its points lie within so much of the radius.
    resolution_y: float = 5e-4
    resolution_z: float = 5e-4


@dataclass(frozen=True)
class Detector:
    name: str
    beam_pipe: Material
    layers: tuple[Layer, ...]
    material_map: Path | None = None
    bz: float | None = None  # kG: the nominal field

    @property
    def has_chips(self) -> bool:
        return any(layer.chips for layer in self.layers)
