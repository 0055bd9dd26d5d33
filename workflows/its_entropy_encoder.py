"""o2flow-itsmft-entropy-encoder-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.ctf.encoder_specs import ITS_ENCODER

main = fixed_command("Encode an earlier command's ITS clusters for o2flow-ctf-writer-workflow.", ITS_ENCODER)
