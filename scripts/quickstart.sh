#!/usr/bin/env bash
# Installs o2flow, simulates Pb-Pb collisions, tracks them through the pipe and scores the tracks. Then it decodes
# simulated TPC clusters.
# Usage: scripts/quickstart.sh [FOLDER]. The files go to FOLDER, by default quickstart/ in the checkout.
set -euo pipefail
source "$(dirname "$0")/install.sh"

extra=$(cuda_extra)
install_o2flow "$extra"
if [ -n "$extra" ]; then
    backend=(--use-gpu-workflow --gpu-device cuda)
    tpc_backend=(--gpu-device cuda --verify)
else
    echo "No NVIDIA GPU was found, so everything runs on the CPU."
    tpc_backend=(--gpu-device cpu)
    backend=(--configKeyValues "ITSCATrackerParam.nThreads=$(nproc)")
fi

folder=${1:-$root/quickstart}
o2flow-sim --output-dir "$folder" --beam-type PbPb --timeframes 2 --events 10 --tpc-clusters 1000000
cd "$folder"
o2flow-its-cluster-reader-workflow < /dev/null |
    o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async "${backend[@]}" --disable-root-output |
    o2flow-its-track-writer-workflow --condition-backend file://ccdb -b --run > reco.log ||
    { cat reco.log; exit 1; }

grep -Eo 'ITSTracker (runs|pushed) .*' reco.log
o2flow-its-score . o2trac_its.root

o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type clusters "${tpc_backend[@]}" -b --run \
    < /dev/null > tpc.log || { cat tpc.log; exit 1; }
grep -Eo '(TPC clusters are decoded|Verified|Event has).*' tpc.log
echo "o2trac_its.root, tpc-native-clusters.root and the logs are in $PWD."
