# Sourced by the other scripts. `install_o2flow EXTRAS` builds this checkout into a virtual environment, .venv or
# $O2FLOW_VENV, and puts its commands on the PATH. A caller that has done so for all its scripts sets $O2FLOW_INSTALLED.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

print_dependencies='
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[2].split(",") if name]
print(*sum(extras, project["dependencies"]))'

install_o2flow() {
    [ -z "${O2FLOW_INSTALLED:-}" ] || return 0
    local venv=${O2FLOW_VENV:-$root/.venv}
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    PATH=$(cd "$venv/bin" && pwd):$PATH
    echo "Installing o2flow into $venv"
    # The dependencies come while the kernels compile.
    python -c "$print_dependencies" "$root/pyproject.toml" "$1" | xargs pip install --quiet &
    local dependencies=$! wheels
    wheels=$(mktemp -d)
    pip wheel --quiet --no-deps --wheel-dir "$wheels" "$root"
    wait "$dependencies"
    pip install --quiet --no-deps --force-reinstall "$wheels"/*.whl
    rm -r "$wheels"
}

# The extra for this machine's NVIDIA driver, or nothing without an NVIDIA GPU.
cuda_extra() {
    local driver
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader --id=0 2>/dev/null) || return 0
    if [ "${driver%%.*}" -ge 580 ]; then echo cuda13; else echo cuda12; fi
}
