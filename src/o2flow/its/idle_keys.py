"""Keys that were given, but that the mode, the other keys or the conditions leave without effect.

They are not refused, since O2's production scripts set some of them.
"""

from collections.abc import Iterator

from o2flow.its.finding.iterations import GPU, LENGTH_CLASSES, O2_ITERATIONS, STAGES, TRACKER
from o2flow.its.records import Conditions
from o2flow.its.settings import MASK, VERTEXER, Settings

_FOR_THE_WHOLE_DEVICE = ("nThreads", "maxMemory", "dropTFUponFailure", "printMemory", "saveTimeBenchmarks")


def idle_keys(settings: Settings) -> dict[str, str]:
    """Why, by key."""
    effective = {VERTEXER + name for name in _FOR_THE_WHOLE_DEVICE} | set(settings.ignored_keys)
    reasons: dict[str, str] = {}
    for prefixes, reason in _idle_prefixes(settings):
        for key in settings.given_keys:
            if key.startswith(prefixes) and key not in effective:
                reasons.setdefault(key, reason)
    return reasons


def key_warnings(settings: Settings) -> list[str]:
    return [
        *(f"the key {key} has no meaning in o2flow" for key in settings.ignored_keys),
        *(f"the key {key} has no effect: {reason}" for key, reason in idle_keys(settings).items()),
    ]


def conditions_warnings(settings: Settings, conditions: Conditions) -> list[str]:
    if settings.has_vertexer and settings.vertexer.uses_mean_vertex and conditions.mean_vertex is None:
        return [
            "overrideBeamEstimation has no effect: the conditions have no mean vertex (GLO/Calib/MeanVertex), "
            "so the beam is found in the data"
        ]
    return []


def _idle_prefixes(settings: Settings) -> Iterator[tuple[tuple[str, ...], str]]:
    mask, origins = settings.mask, {iteration.origin for iteration in settings.iterations}
    if TRACKER + "deltaRof" in settings.given_keys:
        yield (TRACKER + "addTimeError",), "deltaRof overrides it"
    if not settings.has_vertexer:
        yield (TRACKER + "addTimeError",), "cosmics mode does not track across frames"
        yield (VERTEXER, MASK + "cutMultVtx"), "cosmics mode has no vertexer"
        yield (TRACKER + "pvRes", TRACKER + "overrideBeamEstimation"), "cosmics have no origin"
    if "diamond" not in origins:
        yield (TRACKER + "diamondPos",), "useDiamond is off"
    if settings.vertexer.upc_threshold is None:
        yield (VERTEXER + "vertPerRofThreshold",), "the vertexer has no second pass"
    if not settings.per_cluster_limits or settings.mode == "sync":
        yield (TRACKER + "fataliseUponFailure",), "it needs a per-cluster limit, and is never on in sync mode"
    if not mask.multiplicities:
        names = ("cutMultClus", "firstLayer", "lastLayer", "imposeNoisePerChip", "accCorr")
        yield tuple(MASK + name for name in names), "the cut needs cutMultClusLow >= 0 and cutMultClusHigh > 0"
    if not mask.contributors:
        yield (MASK + "cutMultVtx",), "the cut needs cutMultVtxLow >= 0 and cutMultVtxHigh > 0"
    if not mask.random_fraction:
        yield (MASK + "randomSeed",), "cutRandomFraction is off"
    for index in set(range(O2_ITERATIONS)) - {iteration.o2_iteration for iteration in settings.iterations}:
        yield _keys_of_iteration(index), f"nothing runs that stands for O2's iteration {index}"


def _keys_of_iteration(index: int) -> tuple[str, ...]:
    return (
        *(f"{TRACKER}{name}[{index}]" for name in ("minTrackLgtIter", "startLayerMask")),
        *(f"{TRACKER}minPtIterLgt[{index * LENGTH_CLASSES + entry}]" for entry in range(LENGTH_CLASSES)),
        *(f"{GPU}{size}{stage}[{index}]" for size in ("nBlocks", "nThreads") for stage in STAGES),
    )
