"""What `o2flow reco` decides where the user has not: the GPU, the conditions and the clustering."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from o2flow.errors import UserError
from o2flow.framework.conditions.settings import BACKEND_VARIABLE, CACHE_VARIABLE, FILE_SCHEME
from o2flow.io.access import reading
from o2flow.io.names import for_log
from o2flow.machine import count_visible_gpus
from o2flow.ops.reco.contents import Kind
from o2flow.ops.reco.survey import Survey

AUTO, STORED, PRODUCTION = "auto", "stored", "production"
FIELD_PATH = "GLO/Config/GRPMagField"
# Simulations that are anchored to no recorded run have numbers from 300000 on, well below this.
FIRST_RECLUSTERED_RUN = 521889

_VENDORS = {"cuda": "NVIDIA", "hip": "AMD"}
_CUPY = {"cuda": "o2flow's extra cuda12 or cuda13", "hip": "a ROCm build of CuPy"}


class Choice(NamedTuple):
    value: str
    reason: str  # for the user, with what was chosen
    warning: str | None = None


def choose_gpu(asked: str, works_elsewhere: bool) -> Choice:
    """A GPU whose CuPy is there and does not work ends the run, when its device starts."""
    if asked != AUTO:
        return Choice(asked, f"{'the CPU' if asked == 'cpu' else f'{_VENDORS[asked]} GPUs'}, as --gpu-device asks")
    for platform, vendor in _VENDORS.items():
        if count := count_visible_gpus(platform):
            gpus = f"{count} {vendor} GPU{'s' * (count > 1)}"
            if find_spec("cupy"):
                return Choice(platform, f"{platform}, since this machine has {gpus}")
            warning = (
                f"This machine has {gpus}, but CuPy is not installed, so the CPU does the work. "
                f"Install {_CUPY[platform]}, or confirm with --gpu-device cpu"
            )
            return Choice("cpu", f"the CPU, although this machine has {gpus}, since CuPy is not installed", warning)
    warning = "--gpu-device auto sees only this machine. If the workers have GPUs, give --gpu-device cuda or hip"
    return Choice("cpu", "the CPU, since this machine shows no GPU", warning if works_elsewhere else None)


def choose_conditions(asked: str | None, survey: Survey) -> Choice:
    if asked:
        is_folder = os.path.lexists(asked) or not {":", "@"} & set(asked)
        url = FILE_SCHEME + asked if is_folder else asked
        return Choice(url, for_log(url))
    if url := os.environ.get(BACKEND_VARIABLE, ""):
        return Choice(url, f"{for_log(url)}, from ${BACKEND_VARIABLE}")
    if (folder := survey.first_folder) and (folder / "ccdb").is_dir():
        others = {Path(name).parent / "ccdb" for kind, own in survey.items.items() if kind != Kind.CTF for name in own}
        if len({os.path.realpath(each) for each in others if each.is_dir()}) > 1:
            raise UserError("the inputs have different folders ccdb beside them: name one with --condition-backend")
        return Choice(
            f"{FILE_SCHEME}{folder / 'ccdb'}", f"{for_log(str(folder / 'ccdb'))}, which lies beside the input"
        )
    if cache := os.environ.get(CACHE_VARIABLE):
        return Choice(FILE_SCHEME + cache, f"{for_log(cache)}, from ${CACHE_VARIABLE}")
    return Choice(f"{FILE_SCHEME}ccdb", "ccdb in the working directory")


def is_there(url: str) -> bool:
    """A server is not asked."""
    return not url.startswith(FILE_SCHEME) or Path(url.removeprefix(FILE_SCHEME)).is_dir()


def require_conditions(url: str, detector: str) -> None:
    if not is_there(url):
        folder = for_log(url.removeprefix(FILE_SCHEME))
        raise UserError(
            f"{detector} tracking needs conditions, and there is no folder {folder}. Name a snapshot or a server "
            "with --condition-backend file://DIR or https://HOST. `o2flow snapshot` fetches those of a run"
        )


def choose_field(survey: Survey) -> Path | None:
    """One run has one field, so all folders must agree on it."""
    if not survey.fields:
        return None
    first, contents = survey.fields[0], {}
    for path in survey.fields:
        with reading(path):
            contents[path.read_bytes()] = path
    folders = {Path(name).parent for kind, names in survey.items.items() if kind != Kind.CTF for name in names}
    folders |= {*survey.folders, *(Path(name).parent for name in survey.ctf_names)}
    covered = {os.path.realpath(path.parent) for path in survey.fields}
    without = [] if survey.names_field else sorted(each for each in folders if os.path.realpath(each) not in covered)
    for other in [*list(contents.values())[1:], *without]:
        advice = "run them one by one" + ", or name that file as an input" * (other in without)
        raise UserError(f"one run has one field, and {first} does not hold for {other}: {advice}")
    if ";" in str(first):
        raise UserError(f"--condition-remap cannot name the field {first}, because of the semicolon: rename its folder")
    return first


def choose_clustering(asked: str, survey: Survey) -> Choice:
    """The value is STORED, PRODUCTION, or AUTO for the clusterer's own settings."""
    squashing = "made anew, with repeats squashed as in production"
    if Kind.ITS_DIGITS in survey.items:
        if asked == STORED:
            raise UserError(f"--clustering {STORED} needs clusters, and the input has only digits")
        return Choice(asked, squashing if asked == PRODUCTION else "made of the digits")
    if asked == PRODUCTION and Kind.CTF not in survey.items:
        raise UserError(f"--clustering {PRODUCTION} needs CTFs or digits, and the input has only clusters")
    if asked != AUTO or Kind.CTF not in survey.items:
        return Choice(PRODUCTION, squashing) if asked == PRODUCTION else Choice(STORED, "the input's")
    either = f"give --clustering {STORED} or {PRODUCTION}"
    if not survey.runs:
        raise UserError(f"the names of the files to copy tell no run, which decides on the clustering: {either}")
    if min(survey.runs) >= FIRST_RECLUSTERED_RUN:
        return Choice(PRODUCTION, f"{squashing}, since this is recorded data")
    if max(survey.runs) >= FIRST_RECLUSTERED_RUN:
        raise UserError(
            f"production clusters run {max(survey.runs)} anew, but not run {min(survey.runs)}: "
            f"run them apart, or {either}"
        )
    return Choice(STORED, f"the input's, as for simulations and runs before {FIRST_RECLUSTERED_RUN}")
