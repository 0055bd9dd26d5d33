#!/usr/bin/env bash
# Installs o2flow and runs its tests. Those that need a GPU skip without one. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/install.sh"

extra=$(cuda_extra)
install_o2flow "test${extra:+,$extra}"
cd "$root"
# Tests run side by side, so idle threads must not spin.
OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 pytest -n 2 "$@"
