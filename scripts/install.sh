# Sourced by the other scripts. `install_o2flow EXTRAS` builds this checkout into a virtual environment, .venv or
# $O2FLOW_VENV, and puts its commands on the PATH. A caller that has done so for all its scripts sets $O2FLOW_INSTALLED.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

install_o2flow() {
    [ -z "${O2FLOW_INSTALLED:-}" ] || return 0
    local venv=${O2FLOW_VENV:-$root/.venv}
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    PATH=$(cd "$venv/bin" && pwd):$PATH
    echo "Installing o2flow into $venv"
    pip install --quiet "$root${1:+[$1]}"
}

# The extra for this machine's NVIDIA driver, or nothing without an NVIDIA GPU.
cuda_extra() {
    local driver
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader --id=0 2>/dev/null) || return 0
    if [ "${driver%%.*}" -ge 580 ]; then echo cuda13; else echo cuda12; fi
}
