"""o2flow-its-cluster-reader-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.its.specs import CLUSTER_READER

main = fixed_command("Read ITS clusters from a file that O2 or o2flow-sim wrote.", CLUSTER_READER)
