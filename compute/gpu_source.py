"""What the GPU compilers are given: the text of a kernel module, and the options that keep its results exact."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parent.parent

_STRICT_FLOATS = {
    "cuda": ("--fmad=false", "--prec-div=true", "--prec-sqrt=true"),
    "hip": ("-ffp-contract=off", "-fhip-fp32-correctly-rounded-divide-sqrt", "-fgpu-flush-denormals-to-zero"),
}


def compiler_options(platform: str) -> tuple[str, ...]:
    return ("-std=c++17", f"-I{ROOT}", *_STRICT_FLOATS[platform])


def module_source(folder: str) -> str:
    """CuPy's cache ignores included files, so their hash is made part of the source."""
    files = sorted({*ROOT.glob("compute/kernels/*"), *ROOT.glob(f"{folder}/kernels/*")})
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f'extern "C" __device__ const char sources[] = "{digest}";\n#include "{folder}/kernels/module.cpp"\n'
