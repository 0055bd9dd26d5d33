"""Files that ctf-writer would not write: damaged and older CTFs, and dictionaries. They have O2's names on plain
branches and no checksums, as the simulator of release 0.2.0 has made them."""

from dataclasses import replace

import numpy as np

from o2flow.ctf.blocks import Block, Metadata, Storage
from o2flow.ctf.column_encoder import dense_counts
from o2flow.ctf.dictionary_file import FILE_TREE
from o2flow.ctf.encoded import Encoded
from o2flow.ctf.file import TREE
from o2flow.ctf.file_writer import CtfTimeframe, by_branch, containers_of, header_of, wrapper_of
from o2flow.io.root.writer import Compression, Lists, RootWriter
from o2flow.messages.headers import Timing


def entry_of(timeframe):
    """By branch: a number, or a list of bytes."""
    entry = {name: np.array(value) for name, value in by_branch(header_of(timeframe))}
    for share in timeframe.detectors:
        for name, part in containers_of(share).items():
            wrapper = wrapper_of(part, layers=1)
            entry[f"{name}_wrapper.mMetadata[{len(part.metadata)}]"] = np.frombuffer(wrapper.pop("mMetadata"), "u1")
            entry |= {branch: np.array(value) for branch, value in by_branch(wrapper, f"{name}_wrapper.")}
            for slot, (_, words) in enumerate(part.blocks()):
                entry[f"{name}_block.{slot}.payload"] = np.append(np.uint8(len(words) > 0), words.view("u1"))
    return entry


def write_entries(path, entries, compression=Compression.NONE, tree_name=TREE):
    """As in O2's files, a branch's entries are those of the timeframes that have it. Filler makes up the rest."""
    examples = {name: values for entry in entries for name, values in entry.items()}
    branches = {name: [entry[name] for entry in entries if name in entry] for name in examples}
    for name, values in branches.items():
        values += [examples[name][:0] if examples[name].ndim else examples[name]] * (len(entries) - len(values))
    with RootWriter(path, None, compression=compression) as file:
        file.extend(tree_name, {name: _branch(values) for name, values in branches.items()})


def _branch(values):
    return Lists(list(map(len, values)), np.concatenate(values)) if values[0].ndim else np.array(values)


def dictionary_entry(dictionaries):
    parts = []
    for layout, dictionary in dictionaries:
        blocks = [
            Block(Metadata(opt=Storage.PLAIN, min=least, table_words=len(words)), words)
            for least, words in map(dense_counts, dictionary.counts)
        ]
        counted = replace(layout, columns=layout.columns[: len(blocks)])
        parts.append(replace(Encoded.of_blocks(counted, {"flags": dictionary.flags}, blocks), stamp=dictionary.stamp))
    return entry_of(CtfTimeframe(Timing(0), parts))


def write_dictionary(path, dictionaries, tree=FILE_TREE):
    write_entries(path, [dictionary_entry(dictionaries)], Compression.ZSTD, tree)
