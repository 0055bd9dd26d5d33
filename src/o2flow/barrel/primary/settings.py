"""What steers primary vertexing, from O2's keys. It imports no numpy, since commands wait for it."""

from collections.abc import Mapping
from dataclasses import dataclass

from o2flow.configs.keys import Keys

KEY_PREFIXES = ("pvertexer",)


@dataclass(frozen=True)
class PrimarySettings:
    extra_variance_y: float  # cm², added to each track's at the beam, like the next
    extra_variance_z: float
    extra_beam_variance: float  # cm², added to the luminous region's
    most_radius: float  # of a contributor's innermost cluster
    uses_beam: int  # as a constraint
    least_contributors: int
    least_inner_clusters: int  # of a contributor, on the first three layers
    ignored_keys: tuple[str, ...]


def primary_settings(key_values: Mapping[str, str]) -> PrimarySettings:
    keys = Keys(key_values)
    return PrimarySettings(
        extra_variance_y=keys.number("pvertexer.sysErrY2", 0, 0, 1),
        extra_variance_z=keys.number("pvertexer.sysErrZ2", 0, 0, 1),
        extra_beam_variance=keys.number("pvertexer.meanVertexExtraErrConstraint", 0, 0, 10) ** 2,
        most_radius=keys.number("pvertexer.trackMaxX", 5, 0, 1e4),
        uses_beam=int(keys.flag("pvertexer.useMeanVertexConstraint", True)),
        least_contributors=keys.integer("pvertexer.minTracksPerVtx", 2, 2, 10_000),
        least_inner_clusters=keys.integer("pvertexer.minIBHits", 1, 0, 3),
        ignored_keys=keys.check_unread("pvertexer_keys"),
    )
