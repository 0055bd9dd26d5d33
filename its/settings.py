"""Everything that steers reconstruction, from a tracking mode, a collision system and O2's keys."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from o2flow.compute.cores import MAX_THREADS
from o2flow.configs.keys import Keys
from o2flow.configs.loader import Detector, load_config, load_detector
from o2flow.errors import UserError

O2_MODE_NUMBERS = ("sync", "async", "cosmics")


@dataclass(frozen=True)
class Iteration:
    min_pt: float  # Of a seed, in GeV at the nominal field. It scales with the field.
    n_sigma: float  # The size of every search window.
    max_chance_hits: float  # Expected in a tracklet's window. Where there would be more, min_pt rises.
    min_tracklet_score: float  # A score is the logarithm of the odds that hits are a particle's and not chance.
    min_cell_score: float
    min_score: float
    origin: str  # Where tracks come from: "vertices" or "beam line".
    origin_sigma_xy: float  # Added to the origin's own error, in cm.
    origin_sigma_z: float
    displaced: bool  # Whether a track may begin outside the innermost layer.
    max_seed_gaps: int  # Layers without a hit among a cell's, with all those outside it counting as one.
    max_holes: int  # Layers without a hit further in.
    min_length: int  # Of a candidate. One of three hits competes for them, but is never written.


@dataclass(frozen=True)
class VertexerSettings:
    phi_cut: float
    tan_lambda_cut: float
    max_z: float
    cluster_cut: float
    low_multiplicity_distance: float
    contributors_cut: int
    radius_sigma: float


@dataclass(frozen=True)
class Settings:
    mode: str
    beam_type: str
    detector: Detector
    vertexer: VertexerSettings
    iterations: tuple[Iteration, ...]
    max_cluster_chi2: float
    max_chi2_per_ndf: float
    extra_variances_y: tuple[float, ...]
    extra_variances_z: tuple[float, ...]
    threads: int
    memory_limit: int | None
    ignored_keys: tuple[str, ...]


def make_settings(
    mode: str | None, beam_type: str, key_values: Mapping[str, str], detector: Detector | None = None
) -> Settings:
    """Without a mode, ITSCATrackerParam.trackingMode chooses; without that too, it is sync."""
    detector = detector or load_detector()
    keys = Keys(key_values)
    mode_number = keys.integer("ITSCATrackerParam.trackingMode", -1, -1, len(O2_MODE_NUMBERS) - 1)
    mode = mode or O2_MODE_NUMBERS[max(mode_number, 0)]
    iterations = _iterations(mode, keys)

    def per_layer(name: str) -> tuple[float, ...]:
        return tuple(keys.number(f"ITSCATrackerParam.{name}[{i}]", 0, 0, 1) for i in range(len(detector.layers)))

    return Settings(
        mode=mode,
        beam_type=beam_type,
        detector=detector,
        vertexer=_vertexer(beam_type, mode, keys),
        iterations=iterations,
        max_cluster_chi2=keys.positive("ITSCATrackerParam.maxChi2ClusterAttachment") or 150,
        max_chi2_per_ndf=keys.positive("ITSCATrackerParam.maxChi2NDF") or 30,
        extra_variances_y=per_layer("sysErrY2"),
        extra_variances_z=per_layer("sysErrZ2"),
        threads=max(keys.integer(f"ITS{part}Param.nThreads", 1, 1, MAX_THREADS) for part in ("CATracker", "Vertexer")),
        memory_limit=keys.integer("ITSCATrackerParam.maxMemory", 0, 0, 2**64) or None,
        ignored_keys=keys.check_unread("its_keys"),  # Last, when every supported key has been asked for.
    )


def _iterations(mode: str, keys: Keys) -> tuple[Iteration, ...]:
    config = load_config("its_modes")
    if mode not in config["modes"]:
        raise UserError(f"tracking mode {mode} is not supported; the modes are {', '.join(config['modes'])}")
    iterations = [Iteration(**config["defaults"] | config["iterations"][name]) for name in config["modes"][mode]]
    n_sigma_factor = keys.positive("ITSCATrackerParam.nSigmaCut") or 1
    min_pt_factor = keys.positive("ITSCATrackerParam.minPt") or 1
    resolution = keys.positive("ITSCATrackerParam.pvRes")

    def adjusted(iteration: Iteration) -> Iteration:
        if resolution and iteration.origin == "vertices" and not iteration.displaced:
            iteration = replace(iteration, origin_sigma_xy=resolution, origin_sigma_z=resolution)
        return replace(iteration, n_sigma=iteration.n_sigma * n_sigma_factor, min_pt=iteration.min_pt * min_pt_factor)

    return tuple(map(adjusted, iterations[: keys.integer("ITSCATrackerParam.nIterations", len(iterations), 1, 100)]))


def _vertexer(beam_type: str, mode: str, keys: Keys) -> VertexerSettings:
    systems = load_config("collision_systems")
    if beam_type not in systems:
        raise UserError(f"unknown beam type {beam_type}; the beam types are {', '.join(systems)}")
    preset = systems[beam_type][mode]

    def cut(name: str, default: float, low: float = 0) -> float:
        return keys.number(f"ITSVertexerParam.{name}", preset.get(name, default), low, 1e4)

    return VertexerSettings(
        phi_cut=cut("phiCut", 0.005),
        tan_lambda_cut=cut("tanLambdaCut", 0.005),  # O2's 0.002 is about what the resolution alone gives.
        max_z=cut("maxZPositionAllowed", 25, low=1),
        cluster_cut=cut("clusterCut", 0.8),
        low_multiplicity_distance=cut("lowMultBeamDistCut", 0.1),
        contributors_cut=keys.integer(
            "ITSVertexerParam.clusterContributorsCut", preset.get("clusterContributorsCut", 16), 0, 10**6
        ),
        radius_sigma=cut("vertRadiusSigma", 0.05, low=1e-4),
    )
