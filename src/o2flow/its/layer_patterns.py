"""Staggered layers, each with its own part of the pattern stream, as O2 stores them."""

import numpy as np

from o2flow.errors import FormatError
from o2flow.its.clustering.patches import walk_patterns
from o2flow.its.records import NO_TOPOLOGY, Clusters, Records, cluster_fields
from o2flow.its.staggered import split_layers


def clusters_by_layer(clusters: Clusters, topologies: Records) -> list[Clusters]:
    """The inverse of `join_layers`. Only the dictionary tells which clusters have a pattern in the stream."""
    assert clusters.layer_starts is not None
    layers = split_layers(clusters.compact["chip"], clusters.frames, clusters.layer_starts)
    has_pattern = np.zeros(NO_TOPOLOGY + 1, bool)
    has_pattern[: len(topologies)], has_pattern[NO_TOPOLOGY] = topologies["is_group"], True
    is_listed = has_pattern[cluster_fields(clusters.compact["data"])[2]]
    needed = np.cumsum([np.count_nonzero(is_listed[rows]) for rows, _ in layers])
    starts, _ = walk_patterns(clusters.patterns)
    if len(starts) != needed[-1]:
        raise FormatError(
            f"the clusters need {needed[-1]} patterns, but the stream has {len(starts)}: "
            "it is damaged, or the dictionary is not their own"
        )
    streams = np.split(clusters.patterns, np.append(starts, len(clusters.patterns))[needed[:-1]])
    return [Clusters(clusters.compact[rows], own, frames) for (rows, frames), own in zip(layers, streams, strict=True)]
