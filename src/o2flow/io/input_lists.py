"""From files, directories, URLs and text lists of these to the names of the files to read."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import Path

from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.names import for_log, is_url
from o2flow.io.text_files import checked_lines, open_text

MAX_FILES, MAX_LIST_LINES, MAX_LIST_CHARACTERS, MAX_NESTING = 1_000_000, 10_000_000, 256 << 20, 32

_LOCAL_URL = "file://"
_LONGEST_NAME, _MOST_COMMAS = 4096, 4
_HASH = re.compile(r"\s#")
_COMMENT = re.compile(r"^#|\s#(?!\S*/)")  # In "run #2/f.root", the name goes on.
_PLAIN_COMMENT = re.compile(r"\s+#(\s[^/]*)?")  # It cannot be mistaken for the rest of a name.


class Inputs:
    """Each file once, in the user's order. All that is local must exist, so that a misspelt name fails at once."""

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
        self._seen: set[Hashable] = set()
        self._repeats: list[str] = []
        self._lists: list[Path] = []
        self._open_lists: list[Hashable] = []
        self.names: list[str] = []
        for item in chain.from_iterable(map(split_items, comma_lists)):
            self._add(item, Path())
        if not self.names:
            raise UserError("the input names no file")

    @property
    def local_files(self) -> list[Path]:
        """With the lists."""
        return [*self._lists, *(Path(name) for name in self.names if not is_url(name) and not self._is_copied(name))]

    @property
    def warnings(self) -> list[str]:
        others = f" So it is with {len(self._repeats) - 1:,} more." * (len(self._repeats) > 1)
        return [f"{for_log(first)} is named again, and is read once.{others}" for first in self._repeats[:1]]

    def _add(self, item: str, list_folder: Path) -> None:
        item = item.removeprefix(_LOCAL_URL)
        if item.endswith(".root") and self._pattern.fullmatch(item) and _is_readable_file(item):
            return self._add_file(item)  # unopened, as in a directory, so that a long list is quick
        if is_url(item):
            if not self._is_copied(item):
                from o2flow.io.root.urls import check_can_open  # imports uproot

                check_can_open(item)
            return self._add_file(item)
        found = _find(item, list_folder)
        if found is None and self._is_copied(item):
            return self._add_file(item)
        name = found or os.path.expanduser(item)  # noqa: PTH111
        with reading(name):
            if (path := Path(name)).is_dir():
                return self._add_folder(path)
            is_list = path.suffix.lower() not in self._data_suffixes and _is_text(path)
            return self._add_list(path) if is_list else self._add_file(name)

    def _is_new(self, name: str) -> bool:
        if (identity := _identity(name)) in self._seen:
            self._repeats.append(name)
            return False
        self._seen.add(identity)
        return True

    def _add_file(self, name: str) -> None:
        if self._is_new(name):
            self.names.append(name)
        if len(self.names) > MAX_FILES:
            raise UserError(f"the input names more than the limit of {MAX_FILES:,} files")

    def _add_folder(self, folder: Path) -> None:
        if not self._is_new(str(folder)):
            return
        files = [path for path in folder.iterdir() if any(map(self._pattern.fullmatch, (str(path), path.name)))]
        if not (names := sorted(str(path) for path in files if not path.is_dir())):
            raise FormatError(f"no file in this directory matches {self._regex_option} '{self._pattern.pattern}'")
        for name in names:
            self._add_file(name)

    def _add_list(self, path: Path) -> None:
        if (identity := _identity(str(path))) in self._open_lists:
            raise FormatError("this list includes itself")
        if len(self._open_lists) == MAX_NESTING:
            raise FormatError(f"lists may nest {MAX_NESTING} deep")
        if not self._is_new(str(path)):
            return
        self._lists.append(path)
        self._open_lists.append(identity)
        with open_regular_file(path) as stream, open_text(stream, "surrogateescape") as text:
            for number, line in enumerate(checked_lines(text, MAX_LIST_LINES, MAX_LIST_CHARACTERS), 1):
                try:
                    # Names are bytes, which the locale must not change.
                    if item := _item_of(os.fsdecode(line.strip().encode(errors="surrogateescape")), path.parent):
                        self._add(item, path.parent)
                except UserError as error:
                    raise UserError(f"line {number} of the list {path}: {error}") from None
        self._open_lists.pop()


def compile_regex(option: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{option} '{text}' is no regular expression: {error}") from None


def split_items(text: str) -> list[str]:
    """A comma is part of a name if the whole text names something, or if a name needs it to do so."""
    if os.path.lexists(text):
        return [text]
    parts, items, first = text.split(","), [], 0
    while first < len(parts):
        ends = range(first + 1, min(first + 1 + _MOST_COMMAS * (not is_url(parts[first])), len(parts)) + 1)
        end = next((end for end in ends if os.path.lexists(",".join(parts[first:end]))), None)
        items.append(",".join(parts[first:end]) if end else parts[first].strip())
        first = end or first + 1
    return list(filter(None, items))


def _find(item: str, list_folder: Path) -> str | None:
    """As in O2, a relative name starts at the working directory. What is not there may lie beside its list."""
    name = os.path.expanduser(item.removeprefix(_LOCAL_URL))  # noqa: PTH111  (it leaves the rest of a name as it is)
    return next((each for each in (name, str(list_folder / name)) if os.path.lexists(each)), None)


def _identity(name: str) -> Hashable:
    """The same for all names and links of a file. Size and time guard against file systems that reuse inodes."""
    try:
        status = os.stat(name)  # noqa: PTH116
    except OSError:
        return name if is_url(name) else os.path.normpath(name)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_readable_file(name: str) -> bool:
    return os.path.isfile(name) and os.access(name, os.R_OK)  # noqa: PTH113  (Path would take twice as long)


def _is_text(path: Path) -> bool:
    """A ROOT file begins with `root` and a zero byte, and a list may begin with `root://`."""
    with open_regular_file(path) as stream, open_text(stream) as text:
        start = text.read(_LONGEST_NAME)
    return not ("\0" in start or "root".startswith(start))


def _item_of(line: str, list_folder: Path) -> str:
    """A # is part of the name if that makes it name something, or if a path goes on behind it."""
    if "#" not in line:
        return _unquoted(line)
    comment = _COMMENT.search(line)
    shortest = comment.start() if comment else len(line)
    ends = [len(line), *(each.start() for each in _HASH.finditer(line, shortest + 1, _LONGEST_NAME))]
    end = max((end for end in ends if _find(_unquoted(line[:end]), list_folder)), default=shortest)
    text = line[:end].rstrip()
    item, rest = _unquoted(text), line[len(text) :]
    is_in_doubt = item and item == text and rest and not _PLAIN_COMMENT.fullmatch(rest)
    if is_in_doubt and (found := _find(item, list_folder)) and Path(found).is_dir():
        raise UserError(
            f"there is no '{line}', but a directory '{item}'. If the rest is a comment, put the name in quotes"
        )
    return item


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")
