"""Compiles every kernel for CUDA or HIP, as the GPU back end would, without a GPU.

CUDA needs the packages of the extra `lint`, and HIP needs hipcc.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import click

from o2flow.compute.gpu_source import ROOT, compiler_options, module_source, source_files


def compile_for_cuda(source: str) -> bytes:
    from cuda.bindings import nvrtc

    options = [option.encode() for option in (*compiler_options("cuda"), "--gpu-architecture=sm_90", "-ftz=true")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"module.cu", 0, [], [])
    if nvrtc.nvrtcCompileProgram(program, len(options), options) != (nvrtc.nvrtcResult.NVRTC_SUCCESS,):
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise click.ClickException(log.decode())
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    unmarked = re.sub(rb"(?m)^.*// exact", b"", ptx)  # Such lines make up a correctly rounded operation.
    if inexact := re.search(rb"\b(fma\.|mad\.rn|\w+\.approx|div\.full)\S*", unmarked):
        raise click.ClickException(f"{inexact[0].decode()} would round differently from the CPU")
    return bytes(ptx)


def compile_for_hip(source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        text, code = Path(folder, "module.cpp"), Path(folder, "module.hsaco")
        text.write_text(f"#include <hip/hip_runtime.h>\n{source}")  # HIP's run-time compiler includes it by itself.
        command = ["hipcc", "--genco", "--offload-arch=gfx90a", *compiler_options("hip"), str(text), "-o", str(code)]
        subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
        return code.read_bytes()


@click.command(help=__doc__)
@click.argument("platform", type=click.Choice(["cuda", "hip"]))
def main(platform: str) -> None:
    for module in sorted(ROOT.glob("*/kernels/module.cpp")):
        folder = module.parent.parent.name
        code = {"cuda": compile_for_cuda, "hip": compile_for_hip}[platform](module_source(folder))
        text = "".join(map(Path.read_text, source_files(folder)))
        kernels = re.findall(r"^O2FLOW_KERNEL\w*\((\w+)", text, re.M)
        if missing := [name for name in kernels if name.encode() not in code]:
            raise click.ClickException(f"the {platform} code of {folder} lacks {', '.join(missing)}")
        click.echo(f"{folder}: {len(kernels)} kernels compile for {platform}")


if __name__ == "__main__":
    main()
