"""its-cluster-writer: one entry of the cluster file for each timeframe."""

from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.devices.its.cluster_messages import clusters_of
from o2flow.devices.its.topologies import topologies_at
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.labels import ClusterLabels
from o2flow.io.root.reading import check_tree_name
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.cluster_file import CLUSTER_FORMAT, ClusterWriter
from o2flow.messages.headers import Timing


class ClusterWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        tree_name = context.options["treename"]
        check_tree_name(tree_name)
        final = in_directory(context.options["output-dir"], context.options["outfile"])
        path = stage_for_lane(context, final, CLUSTER_FORMAT.name)
        self._context, layout = context, context.options["root-layout"]
        self._writer = ClusterWriter(path, provenance=context.provenance(), tree_name=tree_name, root_layout=layout)
        self._has_classes = layout == RootLayout.O2

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            clusters = clusters_of(inputs)
            sizes = len(clusters.compact), len(clusters.frames)
            log.info("ITSClusterWriter pulled %d clusters, in %d RO frames", *sizes)
            parts_patterns = self._has_classes and clusters.layer_starts is not None
            topologies = topologies_at(self._context, timing) if parts_patterns else None
            self._writer.write(clusters, _labels(inputs), inputs.get("event_frames"), topologies)
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()


def _labels(inputs: Arrays) -> ClusterLabels | None:
    if not inputs.keys() & {"labels", "first_label"}:
        return None
    labels, first = inputs.get("labels", ()), inputs.get("first_label", ())
    if len(first) != len(inputs["compact"]) + 1 or first[-1] != len(labels) or "labels" not in inputs:
        raise UserError(f"the MC labels do not fit its {len(inputs['compact'])} clusters")
    return ClusterLabels(first, labels)
