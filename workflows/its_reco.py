"""o2flow-its-reco-workflow"""

from o2flow.devices.command import workflow_command
from o2flow.devices.its.clustering_specs import CLUSTER_WRITER, CLUSTERER, DIGIT_READER
from o2flow.devices.its.specs import GPU_TRACKER, TRACK_WRITER, TRACKER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed

_OPTIONS = (
    OptionSpec("clusters-from-upstream", "flag", "Take clusters from an earlier command, and make none.", False),
    OptionSpec("digits-from-upstream", "flag", "Take digits from an earlier command, and not from a file.", False),
    OptionSpec("disable-tracking", "flag", "Only make clusters, as --tracking-mode off does.", False),
    OptionSpec("use-gpu-workflow", "flag", "Name the device its-gpu-tracker. Needs --gpu-device.", False),
    OptionSpec("disable-root-output", "flag", "Add no writer, of tracks or of clusters.", False),
)


@workflow_command([TRACKER, GPU_TRACKER, TRACK_WRITER, DIGIT_READER, CLUSTERER, CLUSTER_WRITER], _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Cluster ITS digits, and find vertices and tracks. By default the digits come from itsdigits.root.

    With both writers, --outfile and --treename are the track writer's. --its-cluster-writer "…" takes the other's.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
    """
    mode = options.pop("tracking-mode", "unset").lower()
    if mode not in ("unset", "off"):
        options["tracking-mode"] = mode
    makes_clusters, tracks = not options["clusters-from-upstream"], not options["disable-tracking"] and mode != "off"
    if tracks:
        options.only_for |= dict.fromkeys(("outfile", "treename"), TRACK_WRITER.name)
    writes = not options["disable-root-output"]
    if not makes_clusters and options["digits-from-upstream"]:
        raise UserError("--clusters-from-upstream and --digits-from-upstream exclude each other")
    wanted = {
        DIGIT_READER: makes_clusters and not options["digits-from-upstream"],
        CLUSTERER: makes_clusters,
        CLUSTER_WRITER: writes and (makes_clusters or not tracks),
        GPU_TRACKER if options["use-gpu-workflow"] else TRACKER: tracks,
        TRACK_WRITER: writes and tracks,
    }
    return [device for device, is_wanted in wanted.items() if is_wanted]
