"""Feeds spoilt inputs to o2flow's parsers and CPU kernels, the kernels under the address and undefined-behaviour
sanitizers.

Anything but success or a UserError is a finding, and so is a hang, or memory out of proportion to the small inputs.
The TARGETS, by default all, are those of the files fuzz_*_targets.py. A trial depends only on its target and number.
"""

import ctypes
import faulthandler
import hashlib
import importlib
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from unittest import mock

import click
import numpy as np
import psutil
from fuzz_tools import TARGETS, Target, Trial

from o2flow.compute.cpu import INSTRUCTIONS_VARIABLE, CpuBackend, usable_instructions
from o2flow.compute.gpu_source import ROOT
from o2flow.compute.memory import ALIGNMENT, Block
from o2flow.errors import UserError
from o2flow.io.root.compression import Compression
from o2flow.io.root.records import RecordFile
from o2flow.io.root.tree import Basket, write_baskets

_HANG_SECONDS, _MOST_CRASHES = 120, 3
_MOST_MB, _MOST_SANITIZED_MB = 512, 3000  # that a trial may ask for; that a process may hold, with the sanitizer's own
_COMPILER = os.environ.get("CXX", "g++")
_FLAGS = (
    *("-std=c++17", "-O1", "-g1", "-fPIC", "-fopenmp", "-ffp-contract=off", "-fno-math-errno", "-fwrapv"),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{ROOT}"),
)
_SOURCES = {source.parents[1].name: source for source in sorted(ROOT.glob("*/kernels/module.cpp"))}
_LIBRARIES_VARIABLE = "O2FLOW_FUZZ_LIBRARIES"


class Counts(ctypes.Structure):
    """In shared memory, so that they outlast a crash."""

    _fields_ = [(name, ctypes.c_int64) for name in ("is_prepared", "started", "taken", "refused", "findings")]


@dataclass(frozen=True)
class Budget:
    first: int
    trials: int
    seconds: float


def build_kernels(folder: Path, subjects: tuple[str, ...], is_native: bool) -> list[Path]:
    """Each library lies in a folder that is named after its source, so that one built earlier is found again."""
    libraries, instructions = [], usable_instructions()[0 if is_native else -1]
    for source in (_SOURCES[subject] for subject in subjects or _SOURCES):
        command = [_COMPILER, *_FLAGS, *["-march=native"] * is_native, source]
        digest = hashlib.sha256(subprocess.check_output([*command, "-E", "-P"])).hexdigest()[:16]
        library = folder / digest / source.parents[1].name / f"_kernels_{instructions}.so"
        if not library.exists():
            click.echo(f"Building the kernels of {library.parent.name}")
            library.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([*command, "-shared", "-o", partial := library.with_suffix(f".{os.getpid()}")], check=True)
            partial.replace(library)
        libraries.append(library)
    return libraries


def run_again_sanitized(libraries: list[Path]) -> int:
    """The address sanitizer must be a process's first library, and it needs the C++ one at once."""
    first = (
        subprocess.check_output([_COMPILER, f"-print-file-name={name}"]) for name in ("libasan.so", "libstdc++.so")
    )
    limits = f"max_allocation_size_mb={_MOST_MB}:hard_rss_limit_mb={_MOST_SANITIZED_MB}:allocator_may_return_null=1"
    environment = {
        "LD_PRELOAD": " ".join(path.decode().strip() for path in first),
        "ASAN_OPTIONS": f"detect_leaks=0:malloc_context_size=2:{limits}",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        INSTRUCTIONS_VARIABLE: libraries[0].stem.removeprefix("_kernels_"),
        _LIBRARIES_VARIABLE: os.pathsep.join(str(library.parent.absolute()) for library in libraries),
    }
    return subprocess.run([sys.executable, *sys.argv], env=os.environ | environment).returncode


def use_sanitized_kernels(folders: list[Path]) -> None:
    for folder in folders:
        importlib.import_module(f"o2flow.{folder.name}").__path__.insert(0, str(folder))
    CpuBackend._allocate = allocate_exactly


def allocate_exactly(_: CpuBackend, nbytes: int) -> Block:
    """The back end pads a block in order to align it, which would hide a small overrun."""
    libc, address = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.posix_memalign(ctypes.byref(address), ALIGNMENT, ctypes.c_size_t(nbytes)):
        raise MemoryError(f"the back end was asked for {nbytes:,} bytes")
    memory = np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address.value), np.uint8)
    weakref.finalize(memory, libc.free, address)
    return Block(address.value, memory)


def attempt(trial: Trial, rng: Random, counts: Counts) -> None:
    """Raises what is a finding."""
    try:
        trial(rng)
        counts.taken += 1
    except UserError as error:
        counts.refused += 1
        cause: BaseException | None = error
        while cause := cause.__cause__ or cause.__context__:
            if isinstance(cause, MemoryError):  # A reader calls it damage, but a larger machine would have tried.
                raise cause from None


def write_raw_baskets(file: RecordFile, due: Sequence[Basket], _: Compression) -> None:
    """Damage then reaches the values, and not only the decompressor."""
    write_baskets(file, due, Compression.NONE)


def run_trials(name: str, prepare: Target, folder: Path, budget: Budget, counts: Counts) -> None:
    """In a process of its own. Each place in the code is reported once."""
    os.chdir(folder)
    with (
        mock.patch("o2flow.io.root.writer.write_baskets", write_raw_baskets),
        mock.patch("o2flow.io.root.records.zstd_frames", bytes),
    ):
        trial = prepare(folder)
    counts.is_prepared, places, end = True, set(), time.process_time() + budget.seconds
    if _LIBRARIES_VARIABLE not in os.environ:
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (_MOST_MB << 20),) * 2)
    while counts.started < budget.trials and time.process_time() < end:
        number = budget.first + counts.started
        counts.started += 1
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        try:
            attempt(trial, Random(f"{name} {number}"), counts)
        except Exception as error:
            counts.findings += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in places:
                places.add(place)
                report(name, number, "".join(traceback.format_exception(error, limit=-6))[-4000:])


def report(name: str, number: int, what: str) -> None:
    click.echo(f"FINDING. To repeat it: scripts/fuzz.py {name} --first {number} --trials 1\n{what}")


def fuzz(name: str, budget: Budget) -> Counts:
    processes = multiprocessing.get_context("fork")
    counts = processes.RawValue(Counts)
    for _ in range(_MOST_CRASHES):
        counts.is_prepared = False
        with tempfile.TemporaryDirectory() as folder:
            process = processes.Process(target=run_trials, args=(name, TARGETS[name], Path(folder), budget, counts))
            process.start()
            process.join()
        if not process.exitcode:
            break
        counts.findings += 1
        if not counts.is_prepared:
            click.echo(f"FINDING: {name} fails on its sound input")
            break
        report(name, budget.first + counts.started - 1, f"It crashed or hung, with exit code {process.exitcode}.")
    return counts


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("targets", nargs=-1)
@click.option("--seconds", default=10.0, help="The most CPU time for each target's trials.")
@click.option("--trials", default=1_000_000, help="The most trials for each target.")
@click.option("--first", default=0, help="The number of the first trial.")
@click.option("--sanitize/--no-sanitize", default=True, help="Without, the installed kernels run.")
@click.option(
    "--kernels",
    multiple=True,
    type=click.Choice(list(_SOURCES)),
    help="Sanitize only these. All take minutes to build.",
)
@click.option("--native", is_flag=True, help="Build for this processor. The sanitizers see less of its vector code.")
@click.option("--build-dir", type=click.Path(path_type=Path), help="Keep the sanitized kernels here for the next run.")
def main(
    targets: tuple[str, ...],
    seconds: float,
    trials: int,
    first: int,
    sanitize: bool,
    kernels: tuple[str, ...],
    native: bool,
    build_dir: Path | None,
) -> None:
    for file in sorted(Path(__file__).parent.glob("fuzz_*_targets.py")):
        importlib.import_module(file.stem)
    if unknown := set(targets) - TARGETS.keys():
        raise click.UsageError(f"{', '.join(sorted(unknown))}: the targets are {', '.join(TARGETS)}")
    if _LIBRARIES_VARIABLE in os.environ:
        use_sanitized_kernels(list(map(Path, os.environ[_LIBRARIES_VARIABLE].split(os.pathsep))))
    elif sanitize:
        with tempfile.TemporaryDirectory() as temporary:
            sys.exit(run_again_sanitized(build_kernels(build_dir or Path(temporary), kernels, native)))
    os.environ["O2FLOW_SEPARATE_ALLOCATIONS"] = "1"
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    findings = 0
    for name in targets or TARGETS:
        counts = fuzz(name, Budget(first, trials, seconds))
        click.echo(f"{name}: {counts.taken} taken, {counts.refused} refused, {counts.findings} findings")
        findings += counts.findings
    sys.exit(findings > 0)


if __name__ == "__main__":
    main()
