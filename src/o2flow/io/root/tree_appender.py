"""Adds baskets to a tree that uproot has made. No other module uses uproot's internals.

uproot's own `extend` copies each basket five times and compresses it, one after the other. Here it only keeps the
tree's books. A test holds the result to what `extend` writes.
"""

import struct
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import uproot

from o2flow.io.root.baskets import Basket, Columns
from o2flow.threads import workers

# Bytes in the file, version, bytes of content, date, bytes of the key, cycle, its own place, its directory's.
_KEY = struct.Struct(">ihiIhhqq")
# Version, buffer size, room for entries, entries, end of the values, a flag.
_BASKET = struct.Struct(">Hiiiix")
_KEY_VERSION, _BASKET_VERSION, _BUFFER_SIZE = 1004, 3, 32000
MAX_BASKET_BYTES = 2**31 - 2**16


class TreeAppender:
    def __init__(self, tree: Any, name: str) -> None:
        self._file, self._name, self._books = tree.file, name, tree._cascading
        self._books.write_jagged_basket = self._write_basket
        # The books go into the file once, not with each set of baskets.
        self._write_books, self._books.write_updates = self._books.write_updates, lambda sink: None

    def prepare(self, plain: Columns, baskets: Mapping[str, Basket]) -> Callable[[], None]:
        """Starts to compress. The result writes, and must be called after that of the call before."""
        compression = self._file.compression
        branches: list[tuple[str, Any, Any, Any]] = [
            (name, compression, values.astype(values.dtype.newbyteorder(">")), None) for name, values in plain.items()
        ]
        for name, basket in baskets.items():
            stored = workers().submit(self._compress, name, basket)
            branches.append((name, compression, (basket, stored), basket.offsets))
        entries = len(next(iter(plain.values())))
        return partial(self._books.extend, self._file, self._file.sink, None, prepared=(branches, entries))

    def finish(self) -> None:
        """Until then, the file does not list the baskets."""
        sink, segments = self._file.sink, self._books._freesegments
        self._write_books(sink)
        segments.write(sink)
        sink.set_file_length(segments.fileheader.end)

    def _names(self, branch: str) -> bytes:
        return b"".join(map(uproot.serialization.string, ("TBasket", branch, self._name)))

    def _key_bytes(self, branch: str) -> int:
        return _KEY.size + len(self._names(branch)) + _BASKET.size

    def _compress(self, branch: str, basket: Basket) -> Any:
        """A basket that does not shrink comes back as it is."""
        table = basket.content[basket.offsets[-1] :].view(">i4")
        table[0], table[1:] = len(basket.offsets), basket.offsets + self._key_bytes(branch)
        return uproot.compression.compress(basket.content, self._file.compression)

    def _write_basket(
        self, sink: Any, branch: str, _compression: Any, pending: tuple[Basket, Future[Any]], offsets: Any
    ) -> tuple[int, int, int]:
        """Returns its size before and after compression, and its place."""
        content, stored, key_bytes = pending[0].content, pending[1].result(), self._key_bytes(branch)
        size = key_bytes + len(stored)
        place = self._books._freesegments.allocate(size, dry_run=False)
        date, directory = uproot._util.datetime_to_code(datetime.now()), self._books._directory.key.location
        key = _KEY.pack(size, _KEY_VERSION, len(content), date, key_bytes, 0, place, directory)
        layout = _BASKET.pack(
            _BASKET_VERSION, _BUFFER_SIZE, len(offsets) + 1, len(offsets) - 1, key_bytes + offsets[-1]
        )
        sink.write(place, key + self._names(branch) + layout)
        sink.write(place + key_bytes, np.frombuffer(stored, np.uint8))
        return key_bytes + len(content), size, place
