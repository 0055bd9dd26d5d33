"""From what a reader is given to its files: paths, patterns, folders, a farm's directory, and text lists of these."""

import glob
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.input_lists import Inputs
from o2flow.io.names import for_log, is_url
from o2flow.io.root.stored_file import StoredFile

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ALL = slice(None)
FIRST = slice(1)  # It tells the fields of a choice that has no timeframe.
ANY_CTF = "o2_ctf_run*.root"
AOD = "AO2D tables"

_MANIFEST, _MANIFEST_VERSION = "manifest.json", 1
_CTF, _COMPRESSED = "a CTF", "compressed TPC clusters"
COMPRESSED = (_CTF, _COMPRESSED)  # the kinds that a decoder takes
_KINDS = {  # By the name of a branch, long enough that no tree's record has these bytes by chance.
    b"ITSTrack_cluster": "ITS tracks",
    b"ITSTrackClusIdx": "ITS tracks",
    b"ITSClusterComp": "ITS clusters",
    b"ITSDigit": "ITS digits",
    b"PrimaryVertex": "primary vertices",
    b"V0_chi2": "V0s",
    b"nTPCTrackCluster": "TPC tracks",
    b"o2::tpc::TrackTPC": "TPC tracks",
    b"TPCCompClusters": _COMPRESSED,
    b"nAttachedClusters": _COMPRESSED,
    b"TPCClusterNative": "decoded TPC clusters",
    b"nTPCRow": "decoded TPC clusters",
}


def names_in(source: Source) -> list[str]:
    items = [source] if isinstance(source, str | bytes | os.PathLike) else source
    try:
        return [os.fsdecode(item) for item in items]
    except TypeError:
        raise UserError(f"the input must be a path or a list of paths, not {source!r:.80}") from None


def files_of(source: Source, *usual_names: str) -> list[str]:
    """Each once. A folder stands for its files of the first of these names, or patterns, that it has."""
    found = _Files(names_in(source), usual_names)
    for text in found.warnings:
        warnings.warn(text, stacklevel=3)
    if len(found.names) > 1:
        _refuse_mixed_kinds(found.names)
        _refuse_parts_with_whole(found.names)
    return found.names


def chosen_entries(files: list[str], timeframes: slice, count: Callable[[str], int]) -> Iterator[tuple[str, slice]]:
    """The timeframes count on from file to file. `count` gives the number that a file has."""
    limits = (timeframes.start, timeframes.stop) if isinstance(timeframes, slice) else ("",)
    if not all(each is None or hasattr(each, "__index__") for each in limits) or timeframes.step not in (None, 1):
        raise UserError(f"timeframes must be a slice without a step, such as slice(0, 10), not {timeframes!r}")
    if timeframes == ALL or len(files) == 1:
        yield from ((name, timeframes) for name in files)
        return
    counts = list(map(count, files))
    first, end, _ = timeframes.indices(sum(counts))
    for name, entries in zip(files, counts, strict=True):
        if max(first, 0) < min(end, entries):
            yield name, slice(max(first, 0), end)
        first, end = first - entries, end - entries


def kind_of(name: str) -> str | None:
    """In words. None for a file that cannot be told, whose reader will name the fault."""
    if is_url(name):
        return _CTF
    if name.lower().endswith((".flat", ".npz")):
        return _COMPRESSED
    with suppress(UserError), reading(name), open_regular_file(Path(name)) as stream:
        file = StoredFile.of_stream(stream)
        if file.class_of("ctf") == "TTree":
            return _CTF
        if any(key.startswith("DF_") for key in file.keys):
            return AOD
        trees = b"".join(file.record(key).content for key in file.keys if file.class_of(key) == "TTree")
        return next((kind for branch, kind in _KINDS.items() if branch in trees), "other data")
    return None


def is_ctf(name: str) -> bool:
    return kind_of(name) == _CTF


class _Files(Inputs):
    def __init__(self, items: list[str], usual_names: tuple[str, ...]) -> None:
        self._usual_names = usual_names
        super().__init__(items, str(FILE_REGEX.default), data_suffixes=(".root", ".flat", ".npz"))

    def _add(self, item: str, list_folder: Path) -> None:
        name = os.path.expanduser(item.removeprefix("file://"))  # noqa: PTH111
        places = name, os.path.join(glob.escape(str(list_folder)), name)  # noqa: PTH118
        if is_url(name) or not glob.has_magic(name) or os.path.lexists(name) or os.path.lexists(list_folder / name):
            super()._add(item, list_folder)
            return
        matches = next(filter(None, (glob.glob(each, recursive=True) for each in places)), None)  # noqa: PTH207
        if not matches:
            raise UserError(f"no file matches the pattern '{for_log(item)}'")
        for match in sorted(matches, key=_with_numbers_in_order):
            super()._add(match, Path())

    def _add_folder(self, folder: Path) -> None:
        if _is_farm(folder):
            paths = _farm_outputs(folder, self._usual_names)
        elif not (paths := _first_matches(sorted(folder.iterdir()), self._usual_names)):
            raise FormatError(f"this folder has no {' or '.join(self._usual_names)}")
        for path in paths:
            self._add_file(str(path))


def _with_numbers_in_order(name: str) -> list[str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _first_matches(paths: list[Path], patterns: tuple[str, ...]) -> list[Path]:
    return next(filter(None, ([path for path in paths if path.match(each)] for each in patterns)), [])


def _is_farm(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file() and b'"pending"' in (folder / _MANIFEST).read_bytes()


def _farm_outputs(folder: Path, usual_names: tuple[str, ...]) -> list[Path]:
    """In the order of the farm's list, or the merged file."""
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["version"] != _MANIFEST_VERSION:
        raise FormatError(f"its manifest has version {manifest['version']}, and o2flow reads {_MANIFEST_VERSION}")
    failed, pending = len(manifest["failures"]), len(manifest["pending"])
    if failed or pending:
        raise FormatError(
            f"the farm is incomplete: of its {manifest['counts']['files']:,} files, {failed:,} have failed and "
            f"{pending:,} are not done. Run it again, or name what it has with {folder}/tasks/*/{usual_names[0]}"
        )
    sizes = {
        folder / task["folder"] / name: size for task in manifest["tasks"] for name, size in task["outputs"].items()
    }
    if not (paths := _first_matches(list(sizes), usual_names)):
        written = ", ".join(sorted({path.name for path in sizes})[:8]) or "nothing"
        raise FormatError(f"the farm has written no {' or '.join(usual_names)}, but {written}")
    if (name := paths[0].name) in manifest["merged"] and (folder / name).exists():
        return [folder / name]
    for path in paths:
        if not path.is_file() or path.stat().st_size != sizes[path]:
            raise FormatError(f"the farm is incomplete: {path} is missing or has changed. Run the farm again")
    return paths


def _refuse_mixed_kinds(names: list[str]) -> None:
    examples = {kind: name for name in reversed(names) if (kind := kind_of(name))}
    if len(examples) > 1:
        listed = ", and ".join(f"{for_log(name)} has {kind}" for kind, name in list(examples.items())[:3])
        raise UserError(f"the files are of mixed kinds: {listed}")


def _refuse_parts_with_whole(names: list[str]) -> None:
    """A wide pattern may catch both, and every collision would count twice."""
    paths = {Path(name).absolute() for name in names}
    for part in paths:
        whole = part.parent.parent.parent / part.name
        if whole in paths and part.parent.parent.name in ("tasks", "outdated") and _is_farm(whole.parent):
            raise UserError(f"{part} repeats data of the merged {whole}: name only the farm's directory")
