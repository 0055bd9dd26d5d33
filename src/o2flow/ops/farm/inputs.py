"""The files of a farm, from the user's names, directories and lists."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from o2flow.devices.ctf.copies import CopyCommand
from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.errors import UserError, without_passwords
from o2flow.framework.log import log
from o2flow.io.input_lists import Inputs
from o2flow.io.names import for_log, is_url
from o2flow.ops.farm.template import Template

# These are never taken for lists, and need not be readable, so that a bad one fails alone.
_DATA_SUFFIXES = (".root", ".npz", ".flat", ".o2tf")


@dataclass(frozen=True)
class InputFile:
    name: str  # an absolute path, or what the CTF reader fetches
    id: str  # the same for all names of one file, and free of a URL's password
    size: int | None = None
    modified_ns: int | None = None
    fault: str | None = None  # why no task could read it

    def __str__(self) -> str:
        return for_log(self.name)


def list_inputs(template: Template, arguments: Sequence[str], file_regex: str | None) -> list[InputFile]:
    """In the user's order, and each once."""
    if bool(arguments) == bool(template.named_input):
        raise UserError(f"name the files either as arguments of o2flow-farm or with --{template.input_option.name}")
    reads_ctf = template.reader.built_in[0] == "ctf-reader"
    is_copied = CopyCommand(template.reader_options).takes if reads_ctf else lambda _: False
    inputs = Inputs(
        arguments or [template.named_input or ""],
        file_regex or template.input_option.file_regex or str(template.reader_options[FILE_REGEX.name]),
        is_copied,
        regex_option="--file-regex",
        data_suffixes=_DATA_SUFFIXES,
    )
    for warning in inputs.warnings:
        log.warning("%s", warning)
    files: dict[str, InputFile] = {}
    for name in inputs.names:
        if is_url(name) and not reads_ctf:
            raise UserError(f"{template.reader.name} reads no URL, such as {for_log(name)}")
        file = InputFile(name, _id(without_passwords(name))) if is_url(name) or is_copied(name) else _local(name)
        if files.setdefault(file.id, file) is not file:
            log.warning("%s is named again, and is processed once.", file)
    return list(files.values())


def _local(name: str) -> InputFile:
    path = Path(name).absolute()
    identity = _id(os.path.realpath(path))
    try:
        status = path.stat()
    except OSError as error:
        return InputFile(str(path), identity, fault=f"cannot read {for_log(str(path))}: {error.strerror}")
    fault = None if status.st_size else f"cannot read {for_log(str(path))}: it is empty"
    return InputFile(str(path), identity, status.st_size, status.st_mtime_ns, fault)


def _id(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
