"""o2flow-dpl-run"""

from o2flow.devices.command import fixed_command

main = fixed_command("Run the workflow on stdin, from a pipe or a saved dump. It adds no device.")
