"""Conditions objects as ROOT streams O2's classes, built from their bytes."""

import struct
import tempfile
from pathlib import Path

from o2flow.io.root.writer import RootWriter

ROOT_6_32, ROOT_6_36 = 9, 10  # the version that heads a container


def block(version, *parts):
    content = struct.pack(">H", version) + b"".join(parts)
    return struct.pack(">I", 1 << 30 | len(content)) + content


def vector(element_version, count, *columns, root=ROOT_6_32):
    return block(0x4000 | root, struct.pack(">HI", element_version, count), *columns)


def snapshot(class_name, data, layouts=(), key="ccdb_object"):
    with tempfile.TemporaryDirectory() as folder:
        with RootWriter(path := Path(folder, "snapshot.root"), None) as writer:
            writer.store(key, class_name, data, layouts)
        return unsealed(path.read_bytes())


def unsealed(content):
    """As ROOT would have left it."""
    return content[: int.from_bytes(content[12:20])]
