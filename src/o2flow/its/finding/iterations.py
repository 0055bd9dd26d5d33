"""The tracking iterations of a mode (configs/its_modes.toml), as O2's keys change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from o2flow.compute.launches import MAX_BLOCKS, MAX_THREADS_PER_BLOCK, LaunchShape
from o2flow.configs.keys import Keys
from o2flow.configs.loader import load_config
from o2flow.errors import NotSupportedError, UserError

TRACKER = "ITSCATrackerParam."
GPU = "ITSGpuTrackingParam."
# As in the kernels' headers, which commands would be slow to read. A test compares them.
MIN_TRACK_LENGTH, LENGTH_CLASSES = 4, 4
O2_ITERATIONS = 4
STAGES = ("LayerTracklets", "LayerCells", "FindNeighbours", "ProcessNeighbours", "TracksSeeds")
# cm. A wider origin says nothing about a track, and would only cost precision.
WIDEST_ORIGIN_XY, WIDEST_ORIGIN_Z = 2.0, 20.0
# cm: the luminous region.
DIAMOND_SIGMA_XY, DIAMOND_SIGMA_Z = 0.01, 5.0


@dataclass(frozen=True)
class Iteration:
    name: str
    o2_iteration: int  # Its index in O2's keys for one iteration.
    min_pt: float  # Of a seed, in GeV at the nominal field. It scales with the field.
    n_sigma: float  # The size of every search window.
    max_chance_hits: float  # Expected in a tracklet's window. Where there would be more, min_pt rises.
    min_tracklet_score: float  # A score is the logarithm of the odds that hits are a particle's and not chance.
    min_cell_score: float
    min_score: float
    origin: str  # Where tracks come from: "vertices", "beam line", "diamond" or "anywhere".
    origin_sigma_xy: float  # Added to the origin's own error, in cm.
    origin_sigma_z: float
    displaced: bool  # Whether a track may begin outside the innermost layer.
    max_seed_gaps: int  # Layers without a hit among a cell's, with all those outside it counting as one.
    max_holes: int  # Layers without a hit further in.
    min_length: int  # Of a candidate. One of three hits competes for them, but is never written.
    upc: bool = False  # Whether it takes the UPC vertices, or the others.
    across_frames: bool = False  # Whether it searches pairs of frames.
    slope_tolerance: float = 1  # Multiplies the window in z for a cell's third hit.
    start_layers: int = -1  # A bit for each layer on which a track may have its outermost hit.
    min_track_length: int = MIN_TRACK_LENGTH  # Once its outliers are gone.
    min_track_pt: tuple[float, ...] = (0,) * LENGTH_CLASSES  # Of a fitted track, by the layers that it lacks.
    launches: Mapping[str, LaunchShape] = field(default_factory=dict, compare=False)  # By O2's stage.


def make_iterations(mode: str, keys: Keys, n_layers: int, launch: LaunchShape) -> tuple[Iteration, ...]:
    config = load_config("its_modes")
    if mode not in config["modes"]:
        raise NotSupportedError(f"tracking mode {mode} is not supported; the modes are {', '.join(config['modes'])}")
    tables = {name: config["defaults"] | config["iterations"][name] for name in config["modes"][mode]}
    # Since 2026, O2 lets tracks cross frames by widening each layer's frames by so many bunch crossings.
    time_errors = [keys.integer(f"{TRACKER}addTimeError[{layer}]", 0, 0, 2**32) for layer in range(n_layers)]
    wanted = {
        "": True,
        "deltaRof": frames_apart(keys, TRACKER, any(time_errors) and mode != "cosmics") > 0,
        "doUPCIteration": keys.flag(TRACKER + "doUPCIteration"),
    }
    switches = {name: table.pop("switch", "") for name, table in tables.items()}
    for key in wanted.keys() - switches.values():
        if wanted[key]:
            raise UserError(f"{TRACKER}{key} does not apply to {mode} mode")
    standard = [name for name, switch in switches.items() if not switch]
    left_out = standard[keys.integer(TRACKER + "nIterations", len(standard), 1, 100) :]
    iterations = [
        Iteration(name, **table) for name, table in tables.items() if wanted[switches[name]] and name not in left_out
    ]
    changes = [_own_changes(keys, index, n_layers, launch) for index in range(O2_ITERATIONS)]
    return tuple(replace(_with_origin(_with_cuts(one, keys), keys), **changes[one.o2_iteration]) for one in iterations)


def vertexing_iteration(beam_room: float) -> Iteration:
    """`beam_room` scales how far from the beam its roads may begin."""
    config = load_config("its_modes")
    iteration = Iteration("vertexing_roads", **config["defaults"] | config["vertexing_roads"])
    return replace(iteration, origin_sigma_xy=beam_room * iteration.origin_sigma_xy)


def frames_apart(keys: Keys, group: str, default: int = 0) -> int:
    """A track or a line lies in one frame, or reaches into the next."""
    return keys.integer(group + "deltaRof", default, 0, 1)


def launch_shape(keys: Keys, suffix: str = "") -> LaunchShape:
    limits = {"nBlocks": MAX_BLOCKS, "nThreads": MAX_THREADS_PER_BLOCK}
    blocks, threads = (max(keys.integer(GPU + name + suffix, -1, -1, most), 0) for name, most in limits.items())
    return LaunchShape(blocks, threads)


def _with_cuts(iteration: Iteration, keys: Keys) -> Iteration:
    return replace(
        iteration,
        n_sigma=iteration.n_sigma * keys.positive(TRACKER + "nSigmaCut", 1),
        min_pt=iteration.min_pt * keys.positive(TRACKER + "minPt", 1),
        slope_tolerance=keys.positive(TRACKER + "deltaTanLres", 1),
    )


def _with_origin(iteration: Iteration, keys: Keys) -> Iteration:
    resolution, sigma_xy, sigma_z = keys.positive(TRACKER + "pvRes"), 0.0, 0.0
    if keys.flag(TRACKER + "useDiamond"):
        if iteration.origin == "anywhere" or iteration.upc:
            raise UserError(f"{TRACKER}useDiamond goes neither with cosmics mode nor with doUPCIteration")
        iteration, sigma_xy, sigma_z = replace(iteration, origin="diamond"), DIAMOND_SIGMA_XY, DIAMOND_SIGMA_Z
    if resolution and iteration.origin in ("vertices", "diamond"):
        sigma_xy, sigma_z = min(resolution, WIDEST_ORIGIN_XY), min(resolution, WIDEST_ORIGIN_Z)
    if iteration.displaced or not sigma_z:
        sigma_xy, sigma_z = max(sigma_xy, iteration.origin_sigma_xy), max(sigma_z, iteration.origin_sigma_z)
    return replace(iteration, origin_sigma_xy=sigma_xy, origin_sigma_z=sigma_z)


def _own_changes(keys: Keys, index: int, n_layers: int, launch: LaunchShape) -> dict[str, Any]:
    """To an Iteration, by the keys for one of O2's. As in O2, 0 changes nothing."""
    length_key, changes = f"{TRACKER}minTrackLgtIter[{index}]", dict[str, Any]()
    if length := keys.integer(length_key, 0, 0, n_layers):
        if length < MIN_TRACK_LENGTH:
            raise UserError(f"{length_key} is {length}, but a track has at least {MIN_TRACK_LENGTH} clusters")
        changes["min_length"] = changes["min_track_length"] = length
    if start_layers := keys.integer(f"{TRACKER}startLayerMask[{index}]", 0, 0, 2**n_layers - 1):
        changes["start_layers"] = start_layers
    entries = range(index * LENGTH_CLASSES, (index + 1) * LENGTH_CLASSES)
    changes["min_track_pt"] = tuple(keys.positive(f"{TRACKER}minPtIterLgt[{entry}]") for entry in entries)
    own = {stage: launch_shape(keys, f"{stage}[{index}]") for stage in STAGES}
    changes["launches"] = {
        stage: LaunchShape(launch.blocks or shape.blocks, launch.threads or shape.threads)
        for stage, shape in own.items()
    }
    return changes
