"""What the GPU compilers are given: the text of a kernel module, and the options that keep its results exact."""

import hashlib
import re
from pathlib import Path

from o2flow.compute.headers import ROOT

_STRICT_FLOATS = {
    "cuda": ("--fmad=false", "--prec-div=true", "--prec-sqrt=true"),
    "hip": ("-ffp-contract=off", "-fhip-fp32-correctly-rounded-divide-sqrt", "-fgpu-flush-denormals-to-zero"),
}
_CPU_ONLY_INCLUDES = re.compile(r"#ifndef O2FLOW_GPU\n(#include .*\n)+")


def compiler_options(platform: str) -> tuple[str, ...]:
    return ("-std=c++17", f"-I{ROOT}", *_STRICT_FLOATS[platform])


def source_files(folder: str) -> list[Path]:
    """FOLDER/kernels/module.cpp, and every header that it includes for a GPU, directly or not."""
    files = [ROOT / folder / "kernels/module.cpp"]
    for file in files:
        text = _CPU_ONLY_INCLUDES.sub("", file.read_text(encoding="utf-8"))
        included = re.findall(r'^\s*#\s*include\s*"([^"]+)"', text, re.M)
        files += [ROOT / name for name in dict.fromkeys(included) if ROOT / name not in files]
    return files


def module_source(folder: str) -> str:
    """CuPy's cache ignores included files, so their hash is made part of the source."""
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, source_files(folder)))).hexdigest()
    return f'extern "C" __device__ const char sources[] = "{digest}";\n#include "{folder}/kernels/module.cpp"\n'
