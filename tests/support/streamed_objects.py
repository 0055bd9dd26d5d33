"""Conditions objects as ROOT streams O2's classes, built from their bytes."""

import io
import struct

import uproot
from uproot.writing._cascade import RawStreamerInfo

from o2flow.io.root.layouts import streamer_bytes

ROOT_6_32, ROOT_6_36 = 9, 10  # the version that heads a container


def block(version, *parts):
    content = struct.pack(">H", version) + b"".join(parts)
    return struct.pack(">I", 1 << 30 | len(content)) + content


def vector(element_version, count, *columns, root=ROOT_6_32):
    return block(0x4000 | root, struct.pack(">HI", element_version, count), *columns)


def snapshot(class_name, data, layouts=(), key="ccdb_object"):
    """uproot has no public call that stores bytes under a class name of our choice."""
    stream = io.BytesIO()
    file = uproot.recreate(stream)
    file.file.update_streamers([RawStreamerInfo(None, streamer_bytes(each), *each[:2]) for each in layouts])
    file._cascading.add_object(file.file.sink, class_name, key, "", data, len(data))
    return stream.getvalue()
