"""The MC labels of new clusters, from those of their digits (digit_labels.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.primitives import exclusive_scan, sort_by_key
from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.digits import Digits
from o2flow.its.clustering.stages import NewClusters
from o2flow.its.records import Clusters


def check_labels(labels: ClusterLabels, source: Clusters | Digits) -> None:
    if isinstance(source, Clusters):
        raise UserError("only digits can pass their MC labels on to new clusters")
    first, digits = labels.first, len(source.digits)
    if len(first) != digits + 1 or first[-1] > len(labels.labels) or (first[1:] < first[:-1]).any():
        raise UserError(f"the MC labels do not fit the {digits} digits: each needs a first label, in rising order")


def label_clusters(backend: Backend, made: NewClusters, count: int, labels: ClusterLabels) -> ClusterLabels:
    kernels, digits = backend.kernels("its"), made.homes.size
    clusters, first = backend.empty(digits, np.int32), backend.empty(count + 1, np.int32)
    kernels.find_digits_clusters(digits, made.homes, made.chart, made.placement, clusters)
    members, starts = sort_by_key(backend, clusters, digits, count)
    inputs = ({"members": members, "starts": starts}, backend.lend(labels.first), backend.lend(labels.labels))
    kernels.label_clusters(count, *inputs, first, backend.empty(0, np.uint64))
    found = backend.empty(backend.download(exclusive_scan(backend, first, count))[0], np.uint64)
    kernels.label_clusters(count if found.size else 0, *inputs, first, found)
    return ClusterLabels(backend.fetch(first).view(np.uint32), backend.download(found))
