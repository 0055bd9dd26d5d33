"""The conditions that say how a simulated run was taken: its clock, beams and readout, and what was wrong with it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from o2flow.io.conditions.orbit_reset import ORBIT_RESET, write_orbit_reset
from o2flow.io.formats import Format
from o2flow.io.root.layouts import layout
from o2flow.its.files import pixel_maps, run_parameters
from o2flow.messages.headers import Timing
from o2flow.simulation.collisions import SYSTEMS
from o2flow.simulation.defects import ChipDefects
from o2flow.simulation.options import BEAMS, SimulationOptions
from o2flow.track.field_object import FIELD

RUN_NUMBER = 300_000
ORBIT_RESET_MS = 1_700_000_000_000

_ORBIT_MS = 88.9246e-3
_MAGNETS = layout(FIELD.o2_class, 1, "float mL3Current; float mDipoleCurrent; bool mUniformField")
_KINDS = (
    ORBIT_RESET,
    run_parameters.BEAMS,
    run_parameters.ALPIDE_PARAM,
    pixel_maps.NOISE_MAP,
    pixel_maps.TIME_DEAD_MAP,
)


def timing_of(tf_counter: int, first_orbit: int) -> Timing:
    return Timing(tf_counter, first_orbit, RUN_NUMBER, ORBIT_RESET_MS + math.ceil(first_orbit * _ORBIT_MS))


def run_formats(directory: Path) -> dict[Path, Format]:
    return {kind.file_in(directory): kind.own_format for kind in _KINDS}


def write_run_conditions(directory: Path, options: SimulationOptions, defects: ChipDefects) -> None:
    """Maps are written even if they are empty, so that none of an earlier sample stays."""
    provenance, hot = options.provenance, defects.hot_pixels
    if options.current is not None:  # Our own table, which this replaces, means a uniform field.
        currents = {"mL3Current": options.current, "mDipoleCurrent": 0.0, "mUniformField": False}
        replace(FIELD, layouts=(_MAGNETS,)).write_object(directory, currents, provenance)
    write_orbit_reset(directory, 1000 * ORBIT_RESET_MS, provenance)
    run_parameters.write_beam_type(directory, options.beam_type if options.beam_type in SYSTEMS else "pp", provenance)
    run_parameters.write_alpide_param(
        directory, {"roFrameLengthInBC": BEAMS[options.beam_type].frame_length}, provenance
    )
    noisy = pixel_maps.PixelMap(pixel_maps.pixel_keys(hot["chip"], hot["row"], hot["column"]))
    pixel_maps.write_noise_map(directory, noisy, provenance)
    pixel_maps.write_time_dead_map(directory, {0: ()}, np.flatnonzero(defects.dead), provenance)
