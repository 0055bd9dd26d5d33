"""o2flow-its-reco-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.its.specs import GPU_TRACKER, TRACK_WRITER, TRACKER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec, lacking, lacking_flag

_FROM_CLUSTERS = "o2flow starts from clusters"

_OPTIONS = (
    OptionSpec("clusters-from-upstream", "flag", "Take clusters from an earlier command. Required.", False),
    OptionSpec("use-gpu-workflow", "flag", "Name the device its-gpu-tracker. Needs --gpu-device.", False),
    OptionSpec("disable-root-output", "flag", "Do not add the track writer.", False),
    OptionSpec("trackerCA", "flag", "No effect: this is the only tracker.", False),
    lacking_flag("digits-from-upstream", _FROM_CLUSTERS),
    lacking_flag("disable-tracking", f"{_FROM_CLUSTERS}, so nothing would be left to do"),
    lacking("select-with-triggers", "o2flow reads no triggers", but=("none",)),
    lacking_flag("use-full-geometry", "the geometry comes from ITS/Config/Geometry"),
)


@workflow_command([TRACKER, GPU_TRACKER, TRACK_WRITER], _OPTIONS)
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Find ITS vertices and tracks in the clusters from an earlier command."""
    if not options["clusters-from-upstream"]:
        raise UserError(
            f"a run from digits is not supported: {_FROM_CLUSTERS}. "
            "Give --clusters-from-upstream, and pipe o2flow-its-cluster-reader-workflow into this command."
        )
    tracker = GPU_TRACKER if options["use-gpu-workflow"] else TRACKER
    return [tracker] if options["disable-root-output"] else [tracker, TRACK_WRITER]
