"""One detector's share of a timeframe, still encoded, and its form as messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from o2flow.ctf.blocks import EMPTY_BLOCK, WORD, Block, Metadata, Words, naming_column, parse_metadata, stream_metadata
from o2flow.errors import FormatError

MESSAGE_VERSION = 1

Fields = Mapping[str, Any]


class Column(NamedTuple):
    name: str
    dtype: str
    counter: str  # the header's field that gives its length


@dataclass(frozen=True)
class Layout:
    """How a detector is stored."""

    detector: str
    fields: Mapping[str, str]  # of its header, with their types
    columns: tuple[Column, ...]  # by slot
    defaults: Fields = field(default_factory=dict)  # for the fields that older files lack

    def check(self, metadata: list[Metadata]) -> None:
        if len(metadata) != len(self.columns):
            raise FormatError(f"metadata describes {len(metadata)} columns, not {len(self.columns)}")
        for column, record in zip(self.columns, metadata, strict=True):
            with naming_column(column.name):
                record.check()


@dataclass(frozen=True)
class Encoded:
    layout: Layout
    fields: Fields
    metadata: list[Metadata]
    words: Words  # of all blocks in turn
    origin: str = "a timeframe"  # for errors

    @classmethod
    def of_blocks(cls, layout: Layout, fields: Fields, blocks: list[Block]) -> Self:
        """Fields that are not given are 0."""
        fields = {name: np.asarray(fields.get(name, 0), dtype).item() for name, dtype in layout.fields.items()}
        words = np.concatenate([block.words for block in blocks], dtype=WORD)
        return cls(layout, fields, [block.metadata for block in blocks], words)

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        return cls.of_blocks(layout, layout.defaults, [EMPTY_BLOCK] * len(layout.columns))

    def blocks(self) -> list[Block]:
        self.layout.check(self.metadata)
        counts = [record.words for record in self.metadata]
        if sum(counts) != len(self.words):
            raise FormatError(f"metadata announces {sum(counts)} words, but there are {len(self.words)}")
        return list(map(Block, self.metadata, np.split(self.words, np.cumsum(counts[:-1]))))

    def description(self) -> NDArray[np.uint8]:
        """All but the words. Users may record it in a timeframe file, so it has a version."""
        packed = msgpack.packb((MESSAGE_VERSION, self.origin, self.fields, stream_metadata(self.metadata)))
        return np.frombuffer(packed, np.uint8)

    @classmethod
    def from_messages(cls, layout: Layout, description: NDArray[np.uint8], words: Words) -> Self:
        name = f"{layout.detector}/CTFDATA/1"
        try:
            version, *content = msgpack.unpackb(description.data)
            if version != MESSAGE_VERSION:
                raise FormatError(f"{name} has version {version!r:.20}, and this o2flow reads {MESSAGE_VERSION}")
            origin, stored, metadata = content
            with np.errstate(over="raise"):
                fields = {key: np.dtype(dtype).type(stored[key]).item() for key, dtype in layout.fields.items()}
            return cls(layout, fields, parse_metadata(bytes(memoryview(metadata))), words, str(origin))
        except (ValueError, TypeError, KeyError, ArithmeticError):
            raise FormatError(f"{name} is not as ctf-reader sends it") from None
