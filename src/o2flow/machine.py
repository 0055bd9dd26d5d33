"""What a run may use of this machine. Every command imports this, so it starts no GPU's driver and no numpy."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from o2flow.errors import UserError

CORES_VARIABLE = "O2FLOW_CORES"
MAX_THREADS = 1024  # of the CPU back end

_ROOT = Path("/")
_AMD = "0x1002"
_GPU_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "hip": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}


def all_cores() -> int:
    """Those that this process may run on, within its control groups' quotas and $O2FLOW_CORES."""
    cores, given = _granted_cores(), os.environ.get(CORES_VARIABLE, "").strip()
    if given and not re.fullmatch(r"0*[1-9][0-9]{0,5}", given):
        raise UserError(f"{CORES_VARIABLE} must be a whole number above 0, not '{given}'")
    return min(cores, int(given or cores))


def memory_bytes() -> int:
    """Within its control groups' limits. A run that is given a part of the cores gets that part of the memory."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups("memory"):
        limits += _positive_numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits) * all_cores() // _granted_cores()


def count_visible_gpus(platform: str) -> int:
    """By the drivers' device files, since starting a driver takes up to a second for each GPU."""
    if platform == "cuda":
        files = list(_ROOT.glob("dev/nvidia[0-9]*"))
    else:
        vendors = _ROOT.glob("sys/class/drm/renderD*/device/vendor")
        files = [_ROOT / "dev/dri" / each.parts[-3] for each in vendors if each.read_text().strip() == _AMD]
    counts = [sum(os.access(file, os.R_OK | os.W_OK) for file in files)]
    for variable in os.environ.keys() & _GPU_VARIABLES[platform]:
        counts.append(len(re.findall(r"[^,\s]+", re.split(r"(?:^|,)\s*-", os.environ[variable])[0])))  # -1 ends it
    return min(counts)


def _granted_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _control_groups("cpu"):
        numbers = _positive_numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(numbers) == 2:
            cores = min(cores, math.ceil(numbers[0] / numbers[1]))
    return cores


def _control_groups(controller: str) -> Iterator[Path]:
    """The process's own and those above it, of both versions. In a container, only the top ones exist."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (_ROOT / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _positive_numbers(*files: Path) -> list[int]:
    """Without a limit, a file says max or -1."""
    words = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return [int(word) for word in words if word.isdecimal()]
