"""From the names that the user has typed to the files to read, and to what is known of them ahead of the run."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from o2flow.ctf.detectors import DECODED
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.input_lists import Inputs, compile_regex, split_items
from o2flow.io.names import for_log, is_url
from o2flow.ops.reco.contents import Contents, Kind, contents_of, is_ctf, is_derived

FIELD_FILE, CLUSTER_FILE = "o2sim_grpMagField.root", "o2clus_its.root"
_FOLDER_FILES = {
    Kind.ITS_CLUSTERS: CLUSTER_FILE,
    Kind.ITS_DIGITS: "itsdigits.root",
    Kind.TPC_COMPRESSED: "tpc-compclusters.root",
    Kind.TPC_CLUSTERS: "tpc-native-clusters.root",
}
_SIMULATED_CTF = "_sim.root"
_RUN_IN_NAME = re.compile(r"o2_ctf_run(\d{8})_[^/]*$")
_MOST_LOOKS = 32  # at the files of one run, or at those whose names tell none


@dataclass
class Survey:
    items: dict[Kind, list[str]] = field(default_factory=lambda: defaultdict(list))  # as their readers take them
    ctf_names: list[str] = field(default_factory=list)  # with lists and folders expanded
    runs: set[int] = field(default_factory=set)
    stored_detectors: set[tuple[str, ...]] = field(default_factory=set)  # each set that a timeframe was seen to have
    folders: list[Path] = field(default_factory=list)  # those that were named
    fields: list[Path] = field(default_factory=list)
    names_field: bool = False  # One that is named holds for all inputs, and any other only for its folder.

    @property
    def first_folder(self) -> Path | None:
        """Where the data lies, if that is on this machine."""
        first = self.ctf_names[0] if self.ctf_names else next(iter(self.items.values()))[0]
        return None if is_url(first) else Path(first).parent


class Surveyor:
    def __init__(self, ctf_regex: str, is_copied: Callable[[str], bool], prefers_digits: bool, is_strict: bool) -> None:
        """Unless it `is_strict`, bad files are left to the run, which may skip them or never reach them."""
        self._regex, self._is_copied = ctf_regex, is_copied
        self._prefers_digits, self._is_strict = prefers_digits, is_strict
        self._survey = Survey()

    def survey(self, arguments: Iterable[str]) -> Survey:
        survey, others = self._survey, []
        for item in _items(arguments):
            if Path(item).name == FIELD_FILE and Path(item).is_file():
                survey.fields.append(Path(item))
                survey.names_field = True
            elif not is_url(item) and os.path.isdir(item):  # noqa: PTH112  (Path's raises on a name that is too long)
                others += self._take_folder(Path(item))
            else:
                others.append(item)
        if others or not survey.items:
            self._take_files(others)
        self._check_kinds()
        return survey

    def _take_folder(self, folder: Path) -> list[str]:
        """Returns what stands for its CTFs. What was made of another of its files is passed over."""
        self._survey.folders.append(folder)
        self._take_field(folder)
        with reading(folder):
            names = sorted(each.name for each in os.scandir(folder) if not each.is_dir())
        found = {kind: folder / name for kind, name in _FOLDER_FILES.items() if name in names}
        matches = compile_regex("--ctf-file-regex", self._regex).fullmatch
        ctfs = [name for name in names if matches(name) or matches(os.path.join(folder, name))]  # noqa: PTH118
        if clusters := found.get(Kind.ITS_CLUSTERS):
            has_source = ctfs or Kind.ITS_DIGITS in found
            is_passed_over = has_source and (self._prefers_digits or is_derived(clusters))
            found.pop(Kind.ITS_CLUSTERS if is_passed_over else Kind.ITS_DIGITS, None)
        # The simulator's CTF is a copy of its other files, without their MC labels.
        has_its = found.keys() & {Kind.ITS_CLUSTERS, Kind.ITS_DIGITS}
        if ctfs and not (has_its and all(name.endswith(_SIMULATED_CTF) for name in ctfs)):
            return [str(folder)]
        own = {path.name for path in found.values()}
        if not found or (clusters and is_derived(clusters)) or found.keys() == {Kind.TPC_CLUSTERS}:
            renamed = (folder / name for name in names if name.lower().endswith(".root") and name not in own)
            if renamed_ctfs := list(map(str, filter(is_ctf, renamed))):
                return renamed_ctfs
        if not found:
            raise UserError(f"{for_log(str(folder))} has no CTF, and none of {', '.join(_FOLDER_FILES.values())}")
        if Kind.TPC_COMPRESSED in found:
            found.pop(Kind.TPC_CLUSTERS, None)
        for kind, path in found.items():
            self._add(kind, str(path))
        return []

    def _take_files(self, items: Sequence[str]) -> None:
        survey = self._survey
        names = Inputs(items, self._regex, self._is_copied).names if items else []
        if not names:
            raise UserError("the input names no file with data")
        seen = self._look_at(names)
        if all(contents.kind == Kind.CTF for contents in seen.values()):
            survey.items[Kind.CTF], survey.ctf_names = list(items), names
            survey.runs.update(*(contents.runs for contents in seen.values()))
            survey.stored_detectors.update(*(contents.detectors for contents in seen.values()))
            return
        for name in names:
            if (kind := (seen.get(name) or self._contents(name)).kind) != Kind.CTF:
                self._take_field(Path(name).parent)
            self._add(kind, name)

    def _look_at(self, names: Sequence[str]) -> dict[str, Contents]:
        """At one file of each run, so that a long list starts at once."""
        by_run: defaultdict[int | None, list[str]] = defaultdict(list)
        for name in names:
            by_run[_run_in(name)].append(name)
        seen: dict[str, Contents] = {}
        errors = []
        for run, group in by_run.items():
            for name in dict.fromkeys([*group[:_MOST_LOOKS], group[-1]]):
                if seen and (is_url(name) or self._is_copied(name)):  # a server is asked only once
                    self._survey.runs.update(filter(None, [run]))
                    break
                try:
                    seen[name] = self._contents(name)
                except UserError as error:
                    if self._is_strict:
                        raise
                    errors.append(error)
                if run is not None and name in seen and seen[name].detectors:
                    break
                if len(errors) > 2 and is_url(name):  # each may take a minute
                    break
        if errors and not seen:
            raise errors[0]
        return seen

    def _contents(self, name: str) -> Contents:
        if self._is_copied(name):  # it cannot be opened where it is
            return Contents(Kind.CTF, frozenset(filter(None, [_run_in(name)])), frozenset([DECODED]))
        return contents_of(name)

    def _add(self, kind: Kind, name: str) -> None:
        self._survey.items[kind].append(name)

    def _take_field(self, folder: Path) -> None:
        if (folder / FIELD_FILE).exists():
            self._survey.fields.append(folder / FIELD_FILE)

    def _check_kinds(self) -> None:
        items = self._survey.items
        for kind in items.keys() - {Kind.CTF}:
            items[kind] = list({os.path.realpath(name): name for name in items[kind]}.values())
        rivals = [(Kind.CTF, kind) for kind in _FOLDER_FILES] + [
            (Kind.ITS_CLUSTERS, Kind.ITS_DIGITS),
            (Kind.TPC_COMPRESSED, Kind.TPC_CLUSTERS),
        ]
        for one, other in rivals:
            if one in items and other in items:
                raise UserError(
                    f"one run cannot read both {one.value} ({for_log(items[one][0])}) and {other.value} "
                    f"({for_log(items[other][0])}): name one kind, or their folder"
                )
        if len({len(names) for names in items.values()}) > 1:
            counts = " and ".join(f"{len(names)} of {kind.value}" for kind, names in items.items())
            raise UserError(f"the inputs do not all have the same kinds of file: there are {counts}")


def _items(arguments: Iterable[str]) -> Iterator[str]:
    """A pattern that the shell has left alone, as in quotes, stands for its files."""
    for argument in arguments:
        for item in split_items(argument):
            name = item if is_url(item.removeprefix("file://")) else os.path.expanduser(item.removeprefix("file://"))  # noqa: PTH111
            is_pattern = not is_url(name) and glob.has_magic(name) and not os.path.lexists(name)
            yield from (sorted(glob.glob(name)) if is_pattern else []) or [name]  # noqa: PTH207


def _run_in(name: str) -> int | None:
    found = _RUN_IN_NAME.search(name)
    return int(found[1]) if found else None
