"""o2flow-its-cluster-reader-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.its.specs import CLUSTER_READER

_HELP = """Read ITS clusters from a file that O2 or o2flow-sim wrote.

Example:
    o2flow-sim --output-dir sample
    o2flow-its-cluster-reader-workflow --input-dir sample |
    o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
"""

main = fixed_command(_HELP, CLUSTER_READER)
