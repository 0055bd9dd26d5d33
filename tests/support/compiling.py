"""Builds a few lines of C++ against the kernels' headers."""

import ctypes
import os
import subprocess

from o2flow.compute.gpu_source import ROOT

# Unoptimised, and with the kernels' entry points defined away, they compile in a second or two.
_PREAMBLE = '#include "compute/kernels/kernel.h"\n#undef O2FLOW_ENTRY\n#define O2FLOW_ENTRY(...)\n'


def compiled(source, folder, *options, entries=False):
    path = folder / "library.so"
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", f"-I{ROOT}", *options, "-xc++", "-"]
    subprocess.run(
        [*command, "-o", path], input=source if entries else _PREAMBLE + source, text=True, check=True, cwd=folder
    )
    return ctypes.CDLL(path)
