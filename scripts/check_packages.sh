#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from git, each into a fresh environment of each PYTHON, and runs
# both main jobs there. The clone that they were built from is gone by then. An editable install must do the same, and
# serve a developer's tools.
# Usage: scripts/check_packages.sh [PYTHON…]
set -euo pipefail
pythons=()
for python in "${@:-python3}"; do pythons+=("$("$python" -c 'import sys; print(sys.executable)')"); done
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

git clone --quiet "$root" clone
"${pythons[0]}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist clone > build.log || { cat build.log; exit 1; }

# Each file of the package is in the wheel once, and nothing else but the compiled libraries.
diff <(cd clone/src && find -L o2flow -type f | sort) \
    <(builder/bin/python -m zipfile --list dist/*.whl | awk '/^o2flow\// { print $1 }' |
        grep -Ev '/_(kernels_[a-z0-9]+|crash_stack|records)\.so$' | sort)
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
from o2flow.compute.gpu_source import source_files

(decoded,), (truth,) = map(o2flow.read_tpc_clusters, ("tpc-native-clusters.root", "tpc-true-clusters.root"))
tracks = len(o2flow.read_tracks("o2trac_its.root").tracks[0])
assert tracks > 100 and (decoded.pad == truth.pad).all()
assert all(len(source_files(folder)) > 1 for folder in ("its", "tpc", "compute")), "a GPU needs the sources"
print(f"{tracks} tracks and {len(truth.pad)} TPC clusters on Python {platform.python_version()}")
END
}

developers_tools() {
    python -m mypy
    if python -m ruff check --show-files | xargs realpath | sort | uniq --repeated | grep .; then
        echo "ruff sees these files twice" && exit 1
    fi
    python - << 'END'
import re
from pathlib import Path

import jedi

# From every import of the package, in a file opened by either of its paths, to the module's file in the checkout.
project, jumps = jedi.Project(Path.cwd()), 0
for path in (*Path("devices").rglob("*.py"), *Path("src/o2flow/devices").rglob("*.py"), *Path("tests").glob("*.py")):
    script = jedi.Script(path=path, project=project)
    for row, line in enumerate(path.read_text().splitlines(), 1):
        if match := re.match(r"from (o2flow[\w.]*) import (?=\w)", line):
            (definition,) = script.goto(row, match.end(), follow_imports=True)
            assert definition.module_path.resolve().is_relative_to(Path.cwd().resolve()), f"{path}:{row}"
            jumps += 1
assert jumps
print(f"{jumps} imports lead to their definitions")
END
    echo "EDITED = True" | tee -a devices/__init__.py src/o2flow/errors.py > devices/new_module.py
    (cd / && python -c "from o2flow.devices import EDITED, new_module; from o2flow.errors import EDITED")
}

# install_and_run NAME PIP_ARGUMENT…
install_and_run() {
    "$python" -m venv --clear venv
    venv/bin/pip install --quiet --no-cache-dir "${@:2}"
    echo -n "$1: "
    (cd "$(mktemp -d -p "$folder")" && main_jobs < /dev/null)
}

PATH=$folder/venv/bin:$PATH
for python in "${pythons[@]}"; do
    install_and_run wheel dist/*.whl
    install_and_run sdist dist/*.tar.gz
    install_and_run "git URL" "o2flow[farm] @ git+file://localhost$root"

    git clone --quiet "$root" clone
    install_and_run editable --editable "./clone[lint]" jedi
    [ -z "$(git -C clone status --porcelain)" ]
    (cd clone && developers_tools)
    rm -rf clone
done
