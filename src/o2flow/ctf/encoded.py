"""One detector's share of a timeframe, still encoded, and its form as messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from o2flow.ctf.blocks import (
    EMPTY_BLOCK,
    WORD,
    Block,
    Coder,
    Metadata,
    Words,
    naming_column,
    parse_metadata,
    split_words,
    stream_metadata,
)
from o2flow.errors import FormatError

MESSAGE_VERSION = 2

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
    older_slots: int = 0  # how many columns older files have, if fewer
    layers: int = 1  # that a staggered readout stores apart

    def typed(self, fields: Fields) -> Fields:
        """Those that are not given are 0."""
        return {name: np.asarray(fields.get(name, 0), dtype).item() for name, dtype in self.fields.items()}

    def check(self, metadata: list[Metadata]) -> None:
        if len(metadata) != len(self.columns):
            raise FormatError(f"metadata describes {len(metadata)} columns, not {len(self.columns)}")
        for column, record in zip(self.columns, metadata, strict=True):
            with naming_column(column.name):
                record.check()


class DictionaryStamp(NamedTuple):
    """What tells one external dictionary from another."""

    seconds: int = 0  # 0 for none
    major: int = 1
    minor: int = 0

    def __str__(self) -> str:
        return f"time stamp {self.seconds} (version {self.major}.{self.minor})"


@dataclass(frozen=True)
class Encoded:
    layout: Layout
    fields: Fields
    metadata: list[Metadata]
    words: Words  # of all blocks in turn
    origin: str = "a timeframe"  # for errors
    coder: Coder = Coder.ANS_1_0
    stamp: DictionaryStamp = DictionaryStamp()  # noqa: RUF009

    @property
    def parts(self) -> tuple["Encoded", ...]:
        return (self,)

    @property
    def needs_dictionary(self) -> bool:
        return bool(self.stamp.seconds) and any(record.needs_dictionary for record in self.metadata)

    @classmethod
    def of_blocks(cls, layout: Layout, fields: Fields, blocks: list[Block]) -> Self:
        words = np.concatenate([block.words for block in blocks], dtype=WORD)
        return cls(layout, layout.typed(fields), [block.metadata for block in blocks], words)

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        return cls.of_blocks(layout, layout.defaults, [EMPTY_BLOCK] * len(layout.columns))

    def blocks(self) -> list[Block]:
        self.layout.check(self.metadata)
        counts = [record.words for record in self.metadata]
        if sum(counts) != len(self.words):
            raise FormatError(f"metadata announces {sum(counts)} words, but there are {len(self.words)}")
        return list(map(Block, self.metadata, split_words(self.words, counts[:-1])))


@dataclass(frozen=True)
class Staggered:
    """A detector whose layers have their own readout frames, and are stored apart."""

    parts: tuple[Encoded, ...]  # by layer
    words: Words  # of all in turn


Share = Encoded | Staggered


def share_of(parts: list[Encoded], words: Words) -> Share:
    """Gives each part its words. The last gets all that are left, so that it notices a wrong length."""
    counts = [sum(record.words for record in part.metadata) for part in parts[:-1]]
    parts = [replace(part, words=own) for part, own in zip(parts, split_words(words, counts), strict=True)]
    return parts[0] if len(parts) == 1 else Staggered(tuple(parts), words)


def description_of(share: Share) -> NDArray[np.uint8]:
    """All but the words. Users may record it in a timeframe file, so it has a version."""
    parts = [(part.fields, stream_metadata(part.metadata), int(part.coder), part.stamp) for part in share.parts]
    return np.frombuffer(msgpack.packb((MESSAGE_VERSION, share.parts[0].origin, *parts)), np.uint8)


def from_messages(layout: Layout, description: NDArray[np.uint8], words: Words) -> Share:
    name = f"{layout.detector}/CTFDATA/1"

    def part(stored: Fields, metadata: bytes, coder: int = Coder.ANS_1_0, stamp: tuple[int, ...] = ()) -> Encoded:
        with np.errstate(over="raise"):
            fields = {key: np.dtype(dtype).type(stored[key]).item() for key, dtype in layout.fields.items()}
        layout.check(records := parse_metadata(bytes(memoryview(metadata))))
        return Encoded(layout, fields, records, words, str(origin), Coder(coder), DictionaryStamp(*map(int, stamp)))

    try:
        version, origin, *content = msgpack.unpackb(description.data)
        if version not in (1, MESSAGE_VERSION):
            raise FormatError(f"{name} has version {version!r:.20}, and this o2flow reads up to {MESSAGE_VERSION}")
        parts = [part(*each) for each in ([content] if version == 1 else content)]
        if len(parts) not in (1, layout.layers):
            raise FormatError(f"{name} describes {len(parts)} layers")
        return share_of(parts, words)
    except (ValueError, TypeError, KeyError, IndexError, ArithmeticError):
        raise FormatError(f"{name} is not as ctf-reader sends it") from None
