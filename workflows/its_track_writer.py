"""o2flow-its-track-writer-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.its.specs import TRACK_WRITER

_HELP = """Write ITS tracks and vertices to a ROOT file of plain columns.

Example:
    o2flow-sim --output-dir sample
    o2flow-its-cluster-reader-workflow --input-dir sample |
    o2flow-its-reco-workflow --clusters-from-upstream --disable-root-output |
    o2flow-its-track-writer-workflow --outfile tracks.root --condition-backend file://sample/ccdb --run
"""

main = fixed_command(_HELP, TRACK_WRITER)
