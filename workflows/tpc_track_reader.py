"""o2flow-tpc-track-reader"""

from o2flow.devices.command import fixed_command
from o2flow.devices.tpc.specs import TRACK_READER

_HELP = """Read TPC tracks from a file that O2 or o2flow wrote.

Example:
    o2flow-sim --output-dir sample --tpc
    o2flow reco sample --write tpc-tracks
    o2flow-tpc-track-reader |
    o2flow-tpc-reco-workflow --input-type pass-through --outfile o2-tracks.root --root-layout o2 --run
"""

main = fixed_command(_HELP, TRACK_READER)
