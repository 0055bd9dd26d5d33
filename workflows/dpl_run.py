"""o2flow-dpl-run"""

from o2flow.devices.command import fixed_command

_HELP = """Run the workflow on stdin, from a pipe or a saved dump. It adds no device.

Example:
    o2flow-sim --output-dir sample
    o2flow-its-cluster-reader-workflow --input-dir sample |
    o2flow-its-reco-workflow --clusters-from-upstream |
    o2flow-dpl-run --condition-backend file://sample/ccdb --run
"""

main = fixed_command(_HELP)
