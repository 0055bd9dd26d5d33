"""For check_root.py: ROOT's programs. Any warning of theirs is a failure."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]  # of an entry or an object, by the path of the member
Content = dict[str, list[Columns]]  # of a file, by key

_READER = Path(__file__).with_name("check_root_reader.cpp")
_TYPES = {"char": "i1", "short": "i2", "int": "i4", "long": "i8", "long long": "i8"}
_TYPES |= {f"unsigned {name}": f"u{code[1]}" for name, code in _TYPES.items()}
_TYPES |= {"float": "f4", "double": "f8", "bool": "?"}
# hadd says these of O2's own files too.
_HARMLESS = re.compile(
    r"Info in .*|.*no dictionary for class .*|.*different compression settings|hadd merging will be slower"
)


class Root:
    def __init__(self, prefix: Path, folder: Path) -> None:
        self._folder, self._reader = folder, folder / "reader"
        # What activating the environment would set.
        self._variables = os.environ | {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "CONDA_BUILD_SYSROOT": str(next(prefix.glob("*-conda-*/sysroot"))),
        }
        compiler = self._run("root-config", "--cxx", "--cflags").stdout.split()
        libraries = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lCore", "-lRIO", "-lTree"
        self._run(*compiler, _READER, "-o", self._reader, *libraries)
        self.version = self._run("root-config", "--version").stdout.strip()

    def build_classes(self, paths: Iterable[Path]) -> None:
        self._run(self._reader, "build", self._folder, *paths)

    def hadd(self, joined: Path, *parts: Path, copies_baskets: bool = False) -> Path:
        """By default it reads each entry, and writes it anew."""
        log = self._run("hadd", "-fk" if copies_baskets else "-f", joined, *parts).stderr
        if warnings := _HARMLESS.sub("", log).strip():
            raise click.ClickException(f"hadd warns of {', '.join(map(str, parts))}:\n{warnings}")
        return joined

    def read(self, paths: Iterable[Path]) -> dict[Path, Content]:
        files: dict[Path, Content] = {path: {} for path in paths}
        for path, key, columns in self.groups(files):
            files[path].setdefault(key, []).extend([columns] if columns else [])
        return files

    def groups(self, paths: Iterable[Path]) -> Iterator[tuple[Path, str, Columns]]:
        command, path = [self._reader, "read", self._folder, *paths], "its first file"
        with tempfile.TemporaryFile("w+") as log:
            with subprocess.Popen(command, env=self._variables, stdout=subprocess.PIPE, stderr=log) as reader:
                assert reader.stdout
                while line := reader.stdout.readline():
                    path, key, count = line.decode().split("\t")
                    columns = {}
                    for _ in range(int(count)):
                        name, kind, size = reader.stdout.readline().decode().split("\t")
                        columns[name.lstrip(".")] = np.frombuffer(reader.stdout.read(int(size)), _TYPES[kind])
                    yield Path(path), key, columns
            log.seek(0)
            if (warnings := log.read(3000)) or reader.returncode:
                raise click.ClickException(f"ROOT has read up to {path}, with code {reader.returncode}:\n{warnings}")

    def _run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        if result.returncode:
            raise click.ClickException(f"{' '.join(map(str, command))} has failed:\n{result.stdout}{result.stderr}")
        return result
