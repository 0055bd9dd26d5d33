"""Everything that steers reconstruction, from a tracking mode, a collision system and O2's keys."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from o2flow.compute.launches import DEFAULT_STREAMS, MAX_STREAMS, LaunchShape
from o2flow.configs.keys import Keys
from o2flow.configs.loader import Detector, load_config, load_detector
from o2flow.errors import UserError
from o2flow.its.finding.iterations import (
    GPU,
    MIN_TRACK_LENGTH,
    TRACKER,
    Iteration,
    frames_apart,
    launch_shape,
    make_iterations,
)
from o2flow.machine import MAX_THREADS

VERTEXER, MASK = "ITSVertexerParam.", "fastMultConfig."
READOUT, CLUSTERER = "ITSAlpideParam.", "ITSClustererParam."
STREAMS_KEY, YIELD_KEY = GPU + "nStreams", TRACKER + "minTracksPerParticle"
O2_MODE_NUMBERS = ("sync", "async", "cosmics")
# Clusters per particle of the central unit of rapidity, on the layers of ITS2.
_ACCEPTANCES = (2.95, 2.46, 2.19, 2.26, 2.06, 3.1, 3.1)
_LIGHT_BEAMS, _HEAVY_BEAMS = "pp", "PbPb"
_NO_LIMIT = 2**31 - 1
BC_PER_ORBIT = 3564  # Bunch crossings, of 25 ns each. No frame is longer.


@dataclass(frozen=True)
class VertexerSettings:
    phi_cut: float
    tan_lambda_cut: float
    pair_cut: float  # The furthest that a line may pass from its vertex.
    max_z: float
    cluster_cut: float
    low_multiplicity_distance: float
    max_beam_distance: float
    contributors_cut: int
    min_contributors: int
    max_pairs: int  # Of layers 0 and 1, per middle hit.
    delta_frames: int
    radius_sigma: float
    upc_threshold: int | None  # Frames with at most so many vertices get a second pass.
    uses_mean_vertex: bool  # As the beam, if the conditions have one.


@dataclass(frozen=True)
class FitSettings:
    max_cluster_chi2: float
    max_chi2_per_ndf: float
    reseed_if_shorter: int
    shift_reference: bool
    repeat_outward: bool
    material: str  # "none", "table" or "map"


@dataclass(frozen=True)
class MaskSettings:
    multiplicities: tuple[float, float] | None
    contributors: tuple[float, float] | None
    random_fraction: float
    seed: int
    layers: range
    noise_per_chip: float  # 0 if it is fitted.
    acceptances: tuple[float, ...]


@dataclass(frozen=True)
class Settings:
    mode: str
    beam_type: str | None  # Without one, the conditions or the data tell.
    detector: Detector
    vertexer: VertexerSettings  # Without a beam type, pp's.
    other_vertexers: Mapping[str, VertexerSettings]  # By beam type, if none is given.
    iterations: tuple[Iteration, ...]
    outlier_weights: Mapping[str, float]
    fit: FitSettings
    mask: MaskSettings
    readout_keys: Mapping[str, int]
    mean_vertex_shift: tuple[float, ...]
    drops_repeats: bool
    extra_variances_y: tuple[float, ...]
    extra_variances_z: tuple[float, ...]
    diamond: tuple[float, ...]
    max_shared_clusters: int
    shares_first_cluster: bool
    per_cluster_limits: Mapping[str, float]  # Of "tracklets" and "cells".
    limits_are_fatal: bool
    min_tracks_per_particle: float
    drops_failed_timeframes: bool
    frames_per_slice: int | None
    memory_limit: int | None
    threads: int
    streams: int
    launch: LaunchShape  # Of the kernels outside the iterations.
    prints_memory: bool
    saves_times: bool
    ignored_keys: tuple[str, ...]
    given_keys: tuple[str, ...]

    @property
    def has_vertexer(self) -> bool:
        return self.mode != "cosmics"

    @property
    def tracks_across_frames(self) -> bool:
        return any(iteration.across_frames for iteration in self.iterations)

    @property
    def needs_workflow(self) -> bool:
        """Whether a key is set that only the tracker's device can follow."""
        return self.drops_failed_timeframes or self.prints_memory or self.saves_times

    @property
    def shares_clusters(self) -> bool:
        return self.max_shared_clusters > 0 or self.shares_first_cluster

    @property
    def fewest_own_clusters(self) -> int:
        """That a track has to itself. However much it may share, no other is seeded from its outermost one."""
        return max(MIN_TRACK_LENGTH - self.max_shared_clusters - self.shares_first_cluster, 1)

    def by_beam_type(self) -> dict[str, "Settings"]:
        """For each that it may turn out to be."""
        vertexers = {self.beam_type or _LIGHT_BEAMS: self.vertexer, **self.other_vertexers}
        return {name: replace(self, beam_type=name, vertexer=cuts) for name, cuts in vertexers.items()}


def make_settings(
    mode: str | None, beam_type: str | None, key_values: Mapping[str, str], detector: Detector | None = None
) -> Settings:
    """Without a mode, ITSCATrackerParam.trackingMode chooses; without that too, it is sync."""
    detector = detector or load_detector()
    of_clusterer = tuple(key for key in key_values if key.startswith(CLUSTERER))
    keys = Keys({key: text for key, text in key_values.items() if key not in of_clusterer})
    n_layers = len(detector.layers)
    mode_number = keys.integer(TRACKER + "trackingMode", -1, -1, len(O2_MODE_NUMBERS) - 1)
    mode = mode or O2_MODE_NUMBERS[max(mode_number, 0)]
    launch = launch_shape(keys)
    iterations = make_iterations(mode, keys, n_layers, launch)

    def per_layer(name: str) -> tuple[float, ...]:
        return tuple(keys.number(f"{TRACKER}{name}[{layer}]", 0, 0, 1) for layer in range(n_layers))

    def either(name: str) -> bool:
        return keys.flag(TRACKER + name) | keys.flag(VERTEXER + name)

    limits = {what: keys.number(f"{TRACKER}{what}PerClusterLimit", -1, -1, 1e12) for what in ("tracklets", "cells")}
    memory_limits = [keys.integer(group + "maxMemory", 0, 0, 2**64) for group in (TRACKER, VERTEXER)]
    return Settings(
        mode=mode,
        beam_type=beam_type,
        detector=detector,
        vertexer=_vertexer(_LIGHT_BEAMS if beam_type is None else beam_type, mode, keys),
        other_vertexers={} if beam_type else {_HEAVY_BEAMS: _vertexer(_HEAVY_BEAMS, mode, keys)},
        iterations=iterations,
        outlier_weights={name: one for table in load_config("its_outliers").values() for name, one in table.items()},
        fit=_fit(keys, detector),
        mask=_mask(keys, detector),
        mean_vertex_shift=tuple(keys.number(f"mvbias.xyz[{axis}]", 0, -1, 1) for axis in range(3)),
        readout_keys=readout_keys(keys, n_layers),
        drops_repeats=keys.flag(TRACKER + "dropRepeats", True),
        extra_variances_y=per_layer("sysErrY2"),
        extra_variances_z=per_layer("sysErrZ2"),
        diamond=tuple(keys.number(f"{TRACKER}diamondPos[{axis}]", 0, -100, 100) for axis in range(3)),
        max_shared_clusters=keys.integer(TRACKER + "clusterSharing", 0, 0, n_layers - 1),
        shares_first_cluster=keys.flag(TRACKER + "allowSharingFirstCluster"),
        per_cluster_limits={what: limit for what, limit in limits.items() if limit >= 0},
        limits_are_fatal=keys.flag(TRACKER + "fataliseUponFailure", True) and mode != "sync",
        min_tracks_per_particle=keys.number(YIELD_KEY, 0.1, 0, 1),
        drops_failed_timeframes=either("dropTFUponFailure"),
        frames_per_slice=keys.integer(TRACKER + "maxFramesPerSlice", 0, 0, _NO_LIMIT) or None,
        memory_limit=min(filter(None, memory_limits), default=None),
        threads=max(keys.integer(group + "nThreads", 1, 1, MAX_THREADS) for group in (TRACKER, VERTEXER)),
        streams=keys.integer(STREAMS_KEY, DEFAULT_STREAMS, 1, MAX_STREAMS),
        launch=launch,
        prints_memory=either("printMemory"),
        saves_times=either("saveTimeBenchmarks"),
        given_keys=tuple(key_values),
        ignored_keys=(*keys.check_unread("its_keys"), *of_clusterer),  # Last, when every key has been asked for.
    )


def readout_keys(keys: Keys, n_layers: int = 7) -> dict[str, int]:
    """The frames' lengths and biases that keys set, for frames.Readout."""
    lowest = {"roFrameLengthInBC": 1, "roFrameBiasInBC": -BC_PER_ORBIT}
    for layer in range(n_layers):
        lowest |= {f"roFrameLayerLengthInBC[{layer}]": 0, f"roFrameLayerBiasInBC[{layer}]": -BC_PER_ORBIT}
    values = {name: keys.integer(READOUT + name, low, low, BC_PER_ORBIT) for name, low in lowest.items()}
    return {name: value for name, value in values.items() if READOUT + name in keys}


def without_cuts(settings: Settings) -> Settings:
    """With the defaults for all that chooses among tracks. It equals `settings` if no key does."""
    beam_key = {TRACKER + "overrideBeamEstimation": str(settings.vertexer.uses_mean_vertex)}
    plain = make_settings(settings.mode, settings.beam_type, beam_key, settings.detector)
    return replace(
        settings, **{name: getattr(plain, name) for name in ("iterations", "fit", "vertexer", "other_vertexers")}
    )


def _vertexer(beam_type: str, mode: str, keys: Keys) -> VertexerSettings:
    systems = load_config("collision_systems")
    if beam_type not in systems:
        raise UserError(f"unknown beam type {beam_type}; the beam types are {', '.join(systems)}")
    preset = systems[beam_type].get(mode, {})

    def cut(name: str, default: float, low: float = 0) -> float:
        return keys.number(VERTEXER + name, preset.get(name, default), low, 1e4)

    def count(name: str, default: int, low: int = 0, high: int = _NO_LIMIT) -> int:
        return keys.integer(VERTEXER + name, preset.get(name, default), low, high)

    tracks_upc = keys.flag(TRACKER + "doUPCIteration")
    passes, upc_threshold = count("nIterations", 1 + tracks_upc, 1, 2), count("vertPerRofThreshold", 0)
    if tracks_upc and passes == 1:
        raise UserError(f"{TRACKER}doUPCIteration needs the vertexer's second pass, but {VERTEXER}nIterations is 1")
    radius_sigma = cut("vertRadiusSigma", 0.05, low=1e-4)
    spread = (radius_sigma**2 + cut("trackletSigma", 0.01) ** 2) ** 0.5
    return VertexerSettings(
        phi_cut=cut("phiCut", 0.005),
        tan_lambda_cut=cut("tanLambdaCut", 0.005),  # O2's 0.002 is about what the resolution alone gives.
        pair_cut=cut("pairCut", 1e4),
        max_z=cut("maxZPositionAllowed", 25, low=1),
        cluster_cut=cut("clusterCut", 0.8),
        low_multiplicity_distance=cut("lowMultBeamDistCut", 0.1),
        max_beam_distance=cut("vertNsigmaCut", 4) * spread,
        contributors_cut=count("clusterContributorsCut", 16),
        min_contributors=1 if keys.flag(VERTEXER + "allowSingleContribClusters") else 2,
        max_pairs=count("maxTrackletsPerCluster", _NO_LIMIT),
        delta_frames=frames_apart(keys, VERTEXER),
        radius_sigma=radius_sigma,
        upc_threshold=upc_threshold if passes == 2 else None,
        uses_mean_vertex=keys.flag(TRACKER + "overrideBeamEstimation"),
    )


def _fit(keys: Keys, detector: Detector) -> FitSettings:
    fast, full = keys.flag(TRACKER + "useFastMaterial"), keys.flag(TRACKER + "useMatCorrTGeo")
    by_o2s_keys = "map" if full else "table" if fast else "map" if TRACKER + "useFastMaterial" in keys else None
    chosen = (keys.choice(TRACKER + "corrType", ("NONE", "TABLE", "MAP")) or "").lower()
    if chosen and by_o2s_keys not in (None, chosen):
        raise UserError(f"{TRACKER}corrType is {chosen}, but useFastMaterial or useMatCorrTGeo asks for {by_o2s_keys}")
    material = chosen or by_o2s_keys or "table"
    if material == "map" and not detector.material_map:
        raise UserError(f"a material map was asked for, but the detector {detector.name} has none")
    # Without material, every soft track would fail the cuts.
    cluster_chi2, chi2_per_ndf = (1e30, 1e30) if material == "none" else (150, 30)
    return FitSettings(
        max_cluster_chi2=keys.positive(TRACKER + "maxChi2ClusterAttachment", cluster_chi2),
        max_chi2_per_ndf=keys.positive(TRACKER + "maxChi2NDF", chi2_per_ndf),
        reseed_if_shorter=keys.integer(TRACKER + "reseedIfShorter", 6, 0, 100),
        shift_reference=keys.flag(TRACKER + "shiftRefToCluster", True),
        repeat_outward=keys.flag(TRACKER + "repeatRefitOut"),
        material=material,
    )


def _mask(keys: Keys, detector: Detector) -> MaskSettings:
    def window(name: str, default_low: float) -> tuple[float, float] | None:
        low = keys.number(f"{MASK}{name}Low", default_low, -1e9, 1e9)
        high = keys.positive(f"{MASK}{name}High")
        if 0 < high < low:
            raise UserError(f"{MASK}{name}Low is {low:g}, and so above {name}High")
        return (low, high) if low >= 0 and high else None

    n_layers = len(detector.layers)
    acceptances = _ACCEPTANCES if n_layers == len(_ACCEPTANCES) else (1,) * n_layers
    first_layer = keys.integer(MASK + "firstLayer", 3, 0, n_layers - 1)
    seed = keys.integer(MASK + "randomSeed", 0, -_NO_LIMIT, _NO_LIMIT)
    return MaskSettings(
        multiplicities=window("cutMultClus", 0),
        contributors=window("cutMultVtx", -1),
        random_fraction=max(keys.number(MASK + "cutRandomFraction", -1, -1, 1), 0),
        seed=seed if seed >= 0 else int(time.time()),
        layers=range(first_layer, 1 + keys.integer(MASK + "lastLayer", n_layers - 1, first_layer, n_layers - 1)),
        noise_per_chip=max(keys.number(MASK + "imposeNoisePerChip", 5.24288e-4, -1, 1e6), 0),
        acceptances=tuple(keys.number(f"{MASK}accCorr[{i}]", one, 1e-3, 1e3) for i, one in enumerate(acceptances)),
    )
