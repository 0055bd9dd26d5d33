#!/usr/bin/env bash
# Installs o2flow, simulates Pb-Pb collisions, reconstructs them with `o2flow reco`, scores the tracks of the ITS
# and the TPC, and fits the K0S peak. It fails if that peak is not there.
# Usage: scripts/quickstart.sh [FOLDER]. The files go to FOLDER, by default quickstart/ in the checkout.
set -euo pipefail
source "$(dirname "$0")/install.sh"

install_o2flow "$(cuda_extra)"

folder=${1:-$root/quickstart}
o2flow-sim --output-dir "$folder" --beam-type PbPb --timeframes 2 --events 10 --tpc --current -30000
cd "$folder"
o2flow reco . --write all
o2flow-its-score . o2trac_its.root
o2flow-its-score . tpctracks.root
echo "The files are in $PWD."
python "$root/examples/k0s_peak.py" AO2D.root
