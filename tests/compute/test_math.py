"""The kernels' own elementary functions, against numpy's."""

import ctypes

import numpy as np
import pytest
from compiling import compiled

from o2flow.compute.gpu_source import compiler_options

SOURCE = """
#include "compute/kernels/math.h"
extern "C" double turns(double angle) { return turns_of<float>(3 * __builtin_cos(angle), 3 * __builtin_sin(angle)); }
extern "C" double ln(double value) { return logarithm<float>(value); }
extern "C" double power_of_e(double value) { return exponential<float>(value); }
extern "C" double sine(double angle) { return direction_of(angle).sine; }
extern "C" double cosine(double angle) { return direction_of(angle).cosine; }
extern "C" double root(double value) { return bounded_root<float>(value); }
extern "C" double about_root(double value) { return rough_root<float>(value); }
extern "C" double clamp(double value) { return clamped(value, 1., 2.); }
"""
ON_GPU = """
#include "compute/kernels/math.h"
extern "C" __global__ void evaluate(const float* values, float* reciprocals, float* roots) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  reciprocals[index] = reciprocal(values[index]), roots[index] = bounded_root(values[index]);
}
"""
ANGLES = np.linspace(-4 * np.pi, 4 * np.pi, 4001)


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    library = compiled(SOURCE, tmp_path_factory.mktemp("math"))
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    return lambda name, values: np.array(list(map(signature((name, library)), values)))


def test_azimuth(evaluate):
    angles = np.linspace(0, 2 * np.pi, 4001)[:-1]
    np.testing.assert_allclose(evaluate("turns", angles), angles / (2 * np.pi), rtol=0, atol=3e-6)


def test_logarithm(evaluate):
    values = np.geomspace(1e-30, 1e30, 4001)
    np.testing.assert_allclose(evaluate("ln", values), np.log(values), rtol=0, atol=2e-5)


def test_exponential(evaluate):
    values = np.linspace(-80, 80, 4001)
    np.testing.assert_allclose(evaluate("power_of_e", values), np.exp(values), rtol=2e-5)


def test_roots(evaluate):
    values = np.append(np.geomspace(1e-30, 1e30, 4001), 0)
    np.testing.assert_allclose(evaluate("about_root", values), np.sqrt(values), rtol=7e-4)
    np.testing.assert_allclose(evaluate("root", [np.nan, -1, 4, np.inf]), [1e-15, 1e-15, 2, 1e15], rtol=1e-6)


def test_a_gpu_rounds_reciprocals_and_roots_correctly(gpu):
    import cupy

    every_mantissa = np.arange(127 << 23, 129 << 23, dtype=np.uint32)  # Of an even and an odd exponent.
    every_exponent = np.random.default_rng(1).integers(0, 2**32, 2**20, np.uint32)
    powers_of_two = np.arange(512, dtype=np.uint32) << 23  # With both zeros and infinities.
    values = np.concatenate([every_mantissa, every_exponent, powers_of_two]).view(np.float32)
    results = cupy.empty((2, len(values)), np.float32)
    kernel = cupy.RawKernel(ON_GPU, "evaluate", compiler_options(gpu))
    kernel((len(values) // 256,), (256,), (cupy.asarray(values), *results))

    def flushed(numbers):
        return np.where(abs(numbers) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), numbers), numbers)

    with np.errstate(all="ignore"):
        bounded = np.minimum(np.where(values > 1e-30, values, np.float32(1e-30)), np.float32(1e30))
        assert np.array_equal(results.get(), [flushed(1 / flushed(values)), np.sqrt(bounded)], equal_nan=True)


def test_sine_and_cosine(evaluate):
    np.testing.assert_allclose(evaluate("sine", ANGLES), np.sin(ANGLES), rtol=0, atol=1e-9)
    np.testing.assert_allclose(evaluate("cosine", ANGLES), np.cos(ANGLES), rtol=0, atol=1e-9)


def test_clamping_never_lets_nan_through(evaluate):
    assert evaluate("clamp", [np.nan, -np.inf, 1.5, np.inf]).tolist() == [1, 1, 1.5, 2]
