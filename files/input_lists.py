"""From files, directories, URLs and text lists of these to the names of the files to read."""

import codecs
import os
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from o2flow.errors import FormatError, UserError
from o2flow.files.access import open_regular_file, reading
from o2flow.files.names import is_url
from o2flow.files.urls import check_can_open

MAX_FILES, MAX_LIST_BYTES, MAX_NESTING = 1_000_000, 256 << 20, 32

_COMMENT = re.compile(r"(^|\s)#.*")
_LOCAL_URL = "file://"


class Inputs:
    """Everything that is local must exist, so that a misspelt name fails before the first timeframe."""

    def __init__(
        self,
        comma_lists: Iterable[str],
        file_regex: str,
        is_copied: Callable[[str], bool] = lambda _: False,
        regex_option: str = "--ctf-file-regex",
        data_suffixes: tuple[str, ...] = (),
    ) -> None:
        """A name with one of `data_suffixes` is taken as it is, unless it is that of a directory."""
        self._regex_option, self._data_suffixes = regex_option, data_suffixes
        self._pattern, self._is_copied = compile_regex(regex_option, file_regex), is_copied
        self._listed: dict[Path, list[str]] = {}
        self._open_lists: list[Path] = []
        self.names: list[str] = []
        for item in chain.from_iterable(map(_split_items, comma_lists)):
            _extend(self.names, self._expand(item, Path()))
        if not self.names:
            raise UserError("the input names no file")

    @property
    def local_files(self) -> list[Path]:
        """With the lists."""
        return [*self._listed, *(Path(name) for name in self.names if not is_url(name) and not self._is_copied(name))]

    def _expand(self, item: str, list_folder: Path) -> list[str]:
        item = item.removeprefix(_LOCAL_URL)
        if is_url(item):
            if not self._is_copied(item):
                check_can_open(item)
            return [item]
        item = os.path.expanduser(item)  # noqa: PTH111  (it leaves the rest of a name as it is)
        with reading(item):
            # As in O2, a relative name starts at the working directory. What is not there may lie beside its list.
            name = next((each for each in (item, str(list_folder / item)) if os.path.lexists(each)), None)
            if name is None and self._is_copied(item):
                return [item]
            path = Path(name or item)
            if path.is_dir():
                return self._files_in(path)
            is_list = path.suffix.lower() not in self._data_suffixes and _is_text(path)
            return self._files_of_list(path) if is_list else [name or item]

    def _files_in(self, folder: Path) -> list[str]:
        files = [path for path in folder.iterdir() if any(map(self._pattern.fullmatch, (str(path), path.name)))]
        if not (names := sorted(str(path) for path in files if not path.is_dir())):
            raise FormatError(f"no file in this directory matches {self._regex_option} '{self._pattern.pattern}'")
        return names

    def _files_of_list(self, path: Path) -> list[str]:
        """A list that is named twice is read once."""
        key = path.resolve()
        if key in self._open_lists:
            raise FormatError("this list includes itself")
        if len(self._open_lists) == MAX_NESTING:
            raise FormatError(f"lists may nest {MAX_NESTING} deep")
        if key not in self._listed:
            self._open_lists.append(key)
            names: list[str] = []
            for number, item in _items_of_list(path):
                try:
                    _extend(names, self._expand(item, path.parent))
                except UserError as error:
                    raise UserError(f"line {number} of the list {path}: {error}") from None
            self._listed[self._open_lists.pop()] = names
        return self._listed[key]


def compile_regex(option: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{option} '{text}' is no regular expression: {error}") from None


def _split_items(text: str) -> list[str]:
    """A comma is part of a name if the whole text names something."""
    return [text] if os.path.lexists(text) else list(filter(None, map(str.strip, text.split(","))))


def _extend(names: list[str], more: list[str]) -> None:
    if len(names) + len(more) > MAX_FILES:
        raise UserError(f"the input names more than the limit of {MAX_FILES:,} files")
    names += more


def _is_text(path: Path) -> bool:
    """A ROOT file begins with `root` and a zero byte, and a list may begin with `root://`."""
    with open_regular_file(path) as stream:
        start = stream.read(4096)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_utf16 or not (b"\0" in start or b"root".startswith(start))


def _items_of_list(path: Path) -> list[tuple[int, str]]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise FormatError(f"it is no ROOT file, and longer than the {MAX_LIST_BYTES >> 20} MiB that a list may have")
    items = []
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if item := _COMMENT.sub("", line).strip().strip("\"'"):
                    items.append((number, item))
                if len(items) > MAX_FILES:
                    raise FormatError(f"this list has more than the limit of {MAX_FILES:,} items")
    except UnicodeDecodeError:
        raise FormatError("it is neither a ROOT file nor a list in UTF-8 text") from None
    return items
