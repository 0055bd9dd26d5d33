#!/usr/bin/env bash
# Installs o2flow, simulates Pb-Pb collisions, tracks them through the pipe and scores the tracks.
# Usage: scripts/quickstart.sh [FOLDER]. The files go to FOLDER, by default quickstart/ in the checkout.
set -euo pipefail
source "$(dirname "$0")/install.sh"

extra=$(cuda_extra)
install_o2flow "$extra"
if [ -n "$extra" ]; then
    backend=(--use-gpu-workflow --gpu-device cuda)
else
    echo "No NVIDIA GPU was found, so the tracker runs on the CPU."
    backend=(--configKeyValues "ITSCATrackerParam.nThreads=$(nproc)")
fi

folder=${1:-$root/quickstart}
o2flow-sim --output-dir "$folder" --beam-type PbPb --timeframes 2 --events 10
cd "$folder"
o2flow-its-cluster-reader-workflow < /dev/null |
    o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async --beam-type PbPb "${backend[@]}" \
        --disable-root-output |
    o2flow-its-track-writer-workflow --condition-backend file://ccdb -b --run > reco.log ||
    { cat reco.log; exit 1; }

grep -Eo 'ITSTracker (runs|pushed) .*' reco.log
o2flow-its-score . o2trac_its.root
echo "The tracks are in $PWD/o2trac_its.root, and the log is beside them."
