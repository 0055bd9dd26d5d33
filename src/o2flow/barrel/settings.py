"""Which stages follow the tracker, and what steers them. It imports no numpy, since commands wait for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from o2flow.barrel.primary import settings as primary
from o2flow.barrel.v0 import settings as v0
from o2flow.configs.detector import Detector
from o2flow.its.finding.iterations import TRACKER
from o2flow.its.settings import READOUT, VERTEXER, Settings, make_settings


class Step(StrEnum):
    """In the order in which they run, by the names of their times."""

    COLLISIONS = "primary vertices"
    V0S = "V0s"
    AOD = "AOD tables"


# The tracker's keys that hold for these stages too, in its process or in their own.
SHARED_PREFIXES = (
    *(READOUT, "mvbias"),
    *(group + name for group in (TRACKER, VERTEXER) for name in ("maxMemory", "dropTFUponFailure")),
)
OWN_PREFIXES = {Step.COLLISIONS: primary.KEY_PREFIXES, Step.V0S: v0.KEY_PREFIXES, Step.AOD: ()}
_MORE_THAN_ANY = 2**30


@dataclass(frozen=True)
class ChainSettings:
    steps: frozenset[Step]
    its: Settings  # Of the shared keys alone.
    primary: primary.PrimarySettings
    v0: v0.V0Settings | None  # None if the step is to find none.
    truncates: bool  # AO2D's numbers, as O2 does.
    ignored_keys: tuple[str, ...]


def chain_settings(
    steps: Collection[Step],
    key_values: Mapping[str, str],
    detector: Detector | None = None,
    finding_none: Collection[Step] = (),
    truncates: bool = True,
) -> ChainSettings:
    """It passes over the keys of other groups."""

    def keys(prefixes: tuple[str, ...]) -> dict[str, str]:
        lower = tuple(map(str.lower, prefixes))
        return {key: value for key, value in key_values.items() if key.lower().startswith(lower)}

    its = make_settings(None, None, keys(SHARED_PREFIXES), detector)
    of_primary = primary.primary_settings(keys(primary.KEY_PREFIXES) if Step.COLLISIONS in steps else {})
    of_v0 = v0.v0_settings(keys(v0.KEY_PREFIXES) if Step.V0S in steps else {})
    return ChainSettings(
        steps=frozenset(steps),
        its=its,
        primary=replace(of_primary, least_contributors=_MORE_THAN_ANY)
        if Step.COLLISIONS in finding_none
        else of_primary,
        v0=None if Step.V0S in finding_none else of_v0,
        truncates=truncates,
        ignored_keys=(*its.ignored_keys, *of_primary.ignored_keys, *of_v0.ignored_keys),
    )
