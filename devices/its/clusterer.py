"""its-clusterer: digits in, or stored clusters that stand for them, and new clusters out."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.gpu import GpuChoice
from o2flow.compute.overlap import Finish, Overlap
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.its.cluster_messages import COMPANION_LAYOUTS
from o2flow.devices.its.clusterer_conditions import make_clusterer
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, OverlappingProcessor
from o2flow.framework.log import log
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.clusterer import Clustered, Clusterer
from o2flow.its.clustering.digits import DIGIT, Digits
from o2flow.its.event_frames import refiled
from o2flow.its.records import COMPACT_CLUSTER, Clusters
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.threads import thread_count


class ClustererDevice(OverlappingProcessor):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        threads = options["nthreads"] or thread_count()
        self._backend = open_backend(BACKENDS[options["gpu-device"]], threads, None, GpuChoice(context.lane))
        self._backend.kernels("its")  # Compiles them now, not inside the first timeframe.
        log.info("ITSClusterer runs on the %s", self._backend.description)
        self._conditions: dict[str, bytes] = {}
        self._clusterers: Overlap[Clusterer] | None = None
        self._remarks: Counter[str] = Counter()

    def update_condition(self, binding: str, content: bytes) -> None:
        self._conditions[binding], self._clusterers = content, None

    def drop_condition(self, binding: str) -> None:
        del self._conditions[binding]
        self._clusterers = None

    def has_room(self) -> bool:
        return not self._clusterers or self._clusterers.has_room()

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        self._clusterers = self._clusterers or self._make_clusterers(takes_clusters="patterns" in inputs)
        with naming_timeframe(timing):
            source, labels = _source_of(inputs)
        what = "digits" if isinstance(source, Digits) else "stored clusters"
        log.info("ITSClusterer pulled %d %s, in %d RO frames", len(inputs["digits"]), what, len(source.frames))
        finish = self._clusterers.start(lambda clusterer: clusterer.start(source, labels, timing.first_orbit))
        return partial(self._complete, timing, inputs, finish)

    def _complete(self, timing: Timing, inputs: Arrays, finish: Finish[Clustered]) -> Arrays:
        with naming_timeframe(timing):
            made = finish(self._context.output_memory)
        sizes = len(made.clusters.compact), len(made.clusters.frames)
        log.info("ITSClusterer pushed %d clusters, in %d RO frames", *sizes)
        for remark, count in made.remarks.items():
            if remark not in self._remarks:
                log.warning("Timeframe %d: %d %s", timing.tf_counter, count, remark)
            self._remarks[remark] += count
        labelled = {"labels": made.labels.labels, "first_label": made.labels.first} if made.labels else {}
        if "event_frames" in inputs and "layer_starts" not in inputs:
            labelled["event_frames"] = refiled(inputs["event_frames"], inputs["frames"], made.clusters.frames)
        return vars(made.clusters) | labelled

    def finish(self) -> None:
        for remark, count in self._remarks.items():
            log.warning("In all, %d %s", count, remark)

    def _make_clusterers(self, takes_clusters: bool) -> Overlap[Clusterer]:
        keys, uses_dictionary = self._context.key_values, not self._context.options["ignore-cluster-dictionary"]

        def make(backend: Backend) -> Clusterer:
            clusterer = make_clusterer(backend, self._conditions, keys, uses_dictionary, takes_clusters)
            if backend is self._backend:
                log.info("ITSClusterer %s", clusterer.settings)
            return clusterer

        return Overlap(self._backend, make, self._context.may_overlap)


def _source_of(inputs: Arrays) -> tuple[Clusters | Digits, ClusterLabels | None]:
    check_layouts(inputs, COMPANION_LAYOUTS | {"digits": COMPACT_CLUSTER if "patterns" in inputs else DIGIT})
    if ("labels" in inputs) != ("first_label" in inputs):
        raise UserError("MC labels need both ITS/DIGITSMCTR/0 and ITS/DIGITSMCTR/1")
    rows, framing = Table.of(inputs["digits"]), (inputs["frames"], inputs.get("layer_starts"))
    source = Clusters(rows, inputs["patterns"], *framing) if "patterns" in inputs else Digits(rows, *framing)
    return source, ClusterLabels(inputs["first_label"], inputs["labels"]) if "labels" in inputs else None
