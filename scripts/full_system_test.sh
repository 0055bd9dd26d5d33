#!/usr/bin/env bash
# The full system test, in the current directory. docs/how-to/quality.md has its variables.
# It tests the o2flow on the PATH. If there is none, or $O2FLOW_VENV is set, it installs this checkout first.
set -euo pipefail
source "$(dirname "$0")/install.sh"

if [ -n "${O2FLOW_VENV:-}" ] || ! command -v o2flow-full-system-test > /dev/null; then
    install_o2flow "$(cuda_extra)"
fi
echo "Testing $(command -v o2flow-full-system-test)"
exec o2flow-full-system-test "$@"
