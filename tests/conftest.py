"""The quick subset, and back ends for tests.

A test that takes `backend` runs on each back end that is present; one that takes `gpu` needs a GPU.
"""

import functools
import os
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from late_backend import LateBackend

from o2flow.compute.backends import open_backend
from o2flow.compute.cpu import INSTRUCTIONS_VARIABLE, CpuBackend, usable_instructions
from o2flow.compute.gpu import GpuBackend
from o2flow.errors import UserError
from o2flow.machine import CORES_VARIABLE

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

QUICK_CASES = 3
os.environ[CORES_VARIABLE] = "2"  # so that a workflow has the same processes on every machine


@functools.cache
def starts_processes(path):
    return bool(re.search(r"^(from pipes |import subprocess)", path.read_text(encoding="utf-8"), re.MULTILINE))


@pytest.hookimpl(tryfirst=True)  # ahead of the selection by -m
def pytest_collection_modifyitems(items):
    """Starting processes is what takes time. So `quick` has the first cases of each test whose file starts none, and
    the first test of each test_*_pipe.py."""
    seen = Counter()
    for item in items:
        if item.path.match("test_*_pipe.py"):
            group, most = item.path, 1
        elif starts_processes(item.path) or "bench" in item.fixturenames:
            continue
        else:
            backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
            group, most = (item.path, item.originalname, backend), QUICK_CASES
        seen[group] += 1
        if seen[group] <= most:
            item.add_marker(pytest.mark.quick)


@functools.cache
def gpu_platform():
    for platform in ("cuda", "hip"):
        try:
            open_backend(platform)
        except UserError:
            continue
        return platform
    return None


@pytest.fixture(scope="session")
def gpu():
    """The name of the GPU back end that works here."""
    return gpu_platform() or pytest.skip("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def backend(request):
    return open_backend("cpu", threads=2) if request.param == "cpu" else open_backend(request.getfixturevalue("gpu"))


@pytest.fixture(params=["late", "gpu"])
def overlapping_backend(request):
    return LateBackend() if request.param == "late" else open_backend(request.getfixturevalue("gpu"))


@pytest.fixture
def builds(monkeypatch):
    """A CPU back end for each set of vector instructions that runs here."""
    if len(usable_instructions()) < 2:
        pytest.skip("needs a processor that runs more than one build")
    backends = {}
    for name in usable_instructions():
        monkeypatch.setenv(INSTRUCTIONS_VARIABLE, name)
        backends[name] = CpuBackend()
    return backends


@pytest.fixture
def host_traffic(gpu, monkeypatch):
    """The number of values in each CuPy array that is copied to the host, and in each array that is uploaded."""
    import cupy

    sizes, get, copy_in = [], cupy.ndarray.get, GpuBackend._copy_in
    monkeypatch.setattr(cupy.ndarray, "get", lambda self, *how: sizes.append(self.size) or get(self, *how))
    monkeypatch.setattr(GpuBackend, "_copy_in", lambda *call: sizes.append(call[2].size) or copy_in(*call))
    return sizes
