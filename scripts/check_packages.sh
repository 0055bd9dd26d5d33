#!/usr/bin/env bash
# Installs the last commit as an sdist, as a wheel and from git, each into a fresh environment of each PYTHON, and runs
# both main jobs there. The clone that they were built from is gone by then.
# Usage: scripts/check_packages.sh [PYTHON…]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

git clone --quiet "$root" clone
"${1:-python3}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist clone > build.log || { cat build.log; exit 1; }
rm -rf clone

main_jobs() {
    o2flow > /dev/null
    o2flow doctor > /dev/null
    o2flow-sim --events 20 --tpc-clusters 10000 > /dev/null
    o2flow-its-cluster-reader-workflow |
        o2flow-its-reco-workflow --clusters-from-upstream --configKeyValues ITSCATrackerParam.corrType=map |
        o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type clusters |
        o2flow-its-qc-workflow --severity error --run
    python - << 'END'
import platform
import o2flow
from o2flow.compute.gpu_source import ROOT

(decoded,), (truth,) = map(o2flow.read_tpc_clusters, ("tpc-native-clusters.root", "tpc-true-clusters.root"))
tracks = len(o2flow.read_tracks("o2trac_its.root").tracks[0])
assert tracks > 100 and (decoded.pad == truth.pad).all()
assert all((ROOT / folder / "kernels/module.cpp").exists() for folder in ("its", "tpc")), "a GPU needs the sources"
print(f"{tracks} tracks and {len(truth.pad)} TPC clusters on Python {platform.python_version()}")
END
}

for python in "${@:-python3}"; do
    for package in "$folder"/dist/*.whl "$folder"/dist/*.tar.gz "o2flow[farm] @ git+file://localhost$root"; do
        "$python" -m venv --clear venv
        venv/bin/pip install --quiet --no-cache-dir "$package"
        echo -n "${package#"$folder"/}: "
        (cd "$(mktemp -d -p "$folder")" && PATH=$folder/venv/bin:$PATH && main_jobs < /dev/null)
    done
done
