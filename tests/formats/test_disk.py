"""The compiled part of the writer, against the libraries that readers use."""

import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cramjam
import numpy as np
import psutil
import pytest
import xxhash

from o2flow.io.root import seal
from o2flow.io.root.disk import Disk
from o2flow.io.root.pieces import piece_of, raw_piece

MB = 1 << 20
NOISE = np.random.default_rng(0).bytes(6 * MB)


def plain(content):
    return [(b"", [raw_piece(content)], b"")]


def sealed_content(path, size):
    with path.open("rb") as file:
        stream = seal.checked(file, size)
        assert isinstance(stream, seal.CheckedStream)
        stream.seek(0)
        return stream.read(size + 1)


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def unpacked(frames):
    content = b""
    while frames:
        stored, size = int.from_bytes(frames[3:6], "little"), int.from_bytes(frames[6:9], "little")
        block = frames[17 : 9 + stored]
        assert (frames[:3], frames[9:17]) == (b"L4\x01", xxhash.xxh64(block).digest())
        content += bytes(cramjam.lz4.decompress_block(block, output_len=size))
        frames = frames[9 + stored :]
    return content


def test_stretches_of_every_length_have_the_checksum_of_xxh3(tmp_path):
    long, sizes = NOISE[: 32 << 10], (*range(230, 330), *range(1020, 1090), 2048, 2049, 700_001)
    parts = [NOISE[size : 2 * size] for size in sizes]
    with closing(Disk(tmp_path / "file")) as disk:
        for part in parts:
            disk.append(plain(long) + plain(part))
        disk.finish({})

    assert sealed_content(tmp_path / "file", disk.end) == long + long.join(parts)


@pytest.mark.parametrize("seed", range(4))
def test_lz4_gives_back_what_it_shrinks_and_leaves_the_rest(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def content():
        """Runs of zeros, noise and repeats, whose lengths and distances straddle the format's limits."""
        made, size = bytearray(1), rng.choice([260, 3000, 300_000]) + rng.integers(-5, 40)
        while len(made) < size:
            length = rng.choice([2, 15, 19, 270, size // 8]) + rng.integers(-1, 2)
            first = max(len(made) - rng.choice([1, 4, 300, 65_535, 65_536]), 0)
            made += [bytes(length), rng.bytes(length), made[first : first + length]][rng.choice(3, p=[0.3, 0.2, 0.5])]
        return bytes(made[:size])

    contents = [NOISE[:3000], NOISE[:300_000], *(content() for _ in range(60))]
    with closing(Disk(tmp_path / "file")) as disk:
        ends = disk.append([record for each in contents for record in plain(each)], uses_lz4=True)
        disk.finish({})

    stored = sealed_content(tmp_path / "file", disk.end)
    records = [stored[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    shrunk = [len(record) < len(each) for record, each in zip(records, contents, strict=True)]
    assert [
        unpacked(record) if is_shrunk else record for record, is_shrunk in zip(records, shrunk, strict=True)
    ] == contents
    assert shrunk[:2] == [False, False]
    assert sum(shrunk) > 30


@pytest.mark.parametrize("stored", [">u2", "<u4", ">i4", ">f4", ">f8", "?"])
def test_values_come_out_as_numpy_converts_them_however_they_lie(tmp_path, stored):
    numbers = np.random.default_rng(1).integers(0, 300, (700, 300))
    arrays = [
        view
        for each in (numbers.astype(given) for given in ("u1", "i2", ">u2", "u4", ">i4", "f4", "f8"))
        for view in (each, each[:, 3], each[::-2, 1:16], each[:5].T, each[:, ::-1], each.reshape(-1, 4, 3)[:99, :2])
    ]
    arrays += [np.broadcast_to(numbers[0, :3].astype(stored), (40_000, 3)), numbers[:0], numbers[:, :0]]
    with closing(Disk(tmp_path / "file")) as disk:
        disk.append([(b"", [piece_of(each, np.dtype(stored)) for each in arrays], b"")])
        disk.finish({})

    assert sealed_content(tmp_path / "file", disk.end) == b"".join(each.astype(stored).tobytes() for each in arrays)


def test_a_long_file_leaves_no_pages_in_the_process_no_threads_and_no_room_at_its_end(tmp_path):
    process, path = psutil.Process(), tmp_path / "file"
    path.write_bytes(NOISE)
    memory, threads, rounds = process.memory_info().rss, process.num_threads(), 24
    with closing(Disk(path)) as disk:
        for number in range(rounds):
            disk.append(plain(NOISE[number:]) + plain(NOISE[:number]))
        assert process.memory_info().rss - memory < 90 * MB
        disk.finish({})

    assert not is_mapped(path)
    assert process.num_threads() <= threads
    assert sealed_content(path, disk.end) == b"".join(NOISE[number:] + NOISE[:number] for number in range(rounds))
    path.unlink()


def test_a_file_may_fill_its_limit_although_no_room_can_be_reserved_ahead(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (19 * MB, limits[1]))
    try:
        with closing(Disk(tmp_path / "fits")) as fitting, closing(Disk(tmp_path / "too long")) as too_long:
            for _ in range(3):
                fitting.append(plain(NOISE))
                too_long.append(plain(NOISE))
            fitting.finish({})
            with pytest.raises(OSError, match="File too large"):
                too_long.append(4 * plain(NOISE))
            with pytest.raises(OSError, match="File too large"):
                too_long.finish({})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert sealed_content(tmp_path / "fits", fitting.end) == 3 * NOISE


def test_a_bus_error_in_a_mapped_file_is_an_error_of_its_disk(tmp_path):
    with closing(Disk(tmp_path / "file")) as disk:
        disk.append(2 * plain(NOISE))
        if not is_mapped(tmp_path / "file"):
            pytest.skip("this file system has no huge pages")
        os.truncate(tmp_path / "file", 0)
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            disk.append(plain(NOISE[:MB]))


def test_a_bus_error_in_the_source_is_not_blamed_on_the_disk(tmp_path):
    (tmp_path / "source").write_bytes(NOISE[:100_000])
    program = """if True:
        import faulthandler, os, resource, numpy as np
        from o2flow.io.root.disk import Disk, Path
        from o2flow.io.root.pieces import raw_piece
        faulthandler.enable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        disk, record = Disk(Path("file")), (b"", [raw_piece(np.memmap("source"))], b"")
        disk.append(100 * [record])
        os.truncate("source", 0)
        disk.append([record])
    """
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert (result.returncode, "Bus error" in result.stderr) == (-signal.SIGBUS, True)
