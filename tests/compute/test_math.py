"""The kernels' own elementary functions, against numpy's."""

import ctypes

import numpy as np
import pytest
from compiling import compiled

SOURCE = """
#include "compute/kernels/math.h"
extern "C" double turns(double angle) { return turns_of<float>(3 * __builtin_cos(angle), 3 * __builtin_sin(angle)); }
extern "C" double ln(double value) { return logarithm<float>(value); }
extern "C" double power_of_e(double value) { return exponential<float>(value); }
extern "C" double sine(double angle) { return direction_of(angle).sine; }
extern "C" double cosine(double angle) { return direction_of(angle).cosine; }
extern "C" double clamp(double value) { return clamped(value, 1., 2.); }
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


def test_sine_and_cosine(evaluate):
    np.testing.assert_allclose(evaluate("sine", ANGLES), np.sin(ANGLES), rtol=0, atol=1e-9)
    np.testing.assert_allclose(evaluate("cosine", ANGLES), np.cos(ANGLES), rtol=0, atol=1e-9)


def test_clamping_never_lets_nan_through(evaluate):
    assert evaluate("clamp", [np.nan, -np.inf, 1.5, np.inf]).tolist() == [1, 1, 1.5, 2]
