"""Starts CUDA while a device's process still imports its code. Both take some tenths of a second."""

import ctypes
from contextlib import suppress


def start_cuda(lane: int) -> None:
    """The context that CuPy will use. Whatever fails here fails there too, where it gets its message."""
    with suppress(OSError):
        driver, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
            return
        if not driver.cuDeviceGet(ctypes.byref(device), lane % count.value):
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)
