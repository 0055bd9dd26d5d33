"""o2flow-itsmft-entropy-encoder-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.ctf.encoder_specs import ITS_ENCODER

_HELP = """Encode an earlier command's ITS clusters for o2flow-ctf-writer-workflow.

Example:
    o2flow-sim --output-dir sample
    o2flow-its-cluster-reader-workflow --input-dir sample |
    o2flow-itsmft-entropy-encoder-workflow |
    o2flow-ctf-writer-workflow --min-file-size 2000000000 --run
"""

main = fixed_command(_HELP, ITS_ENCODER)
