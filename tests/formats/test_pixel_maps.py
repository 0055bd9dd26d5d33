import contextlib
import struct

import numpy as np
import pytest
from streamed_objects import ROOT_6_36, block, snapshot

from o2flow.errors import UserError
from o2flow.its.files.pixel_maps import (
    NOISE_MAP,
    TIME_DEAD_MAP,
    PixelMap,
    parse_noise_map,
    parse_time_dead_map,
    pixel_keys,
    write_noise_map,
    write_time_dead_map,
)


def counted(code, values):
    return struct.pack(f">I{len(values)}{code}", len(values), *values)


def noise_map(*chips, count=None):
    maps = [struct.pack(">I", len(keys)) + b"".join(struct.pack(">ii", key, 0) for key in keys) for keys in chips]
    data = block(2, block(ROOT_6_36, struct.pack(">I", count or len(chips)), *maps), struct.pack(">qf", 10, 1e-6))
    return snapshot(NOISE_MAP.o2_class, data)


def dead_map(lists, static=(), version=b"4", is_default=False):
    values = block(ROOT_6_36, *(counted("H", each) for each in lists.values())) if lists else b""
    evolving = block(0x4000 | ROOT_6_36, bytes(6), counted("Q", list(lists)), values)
    members = bytes([is_default]), block(ROOT_6_36, b"\1", version), evolving, block(ROOT_6_36, counted("H", static))
    return snapshot(TIME_DEAD_MAP.o2_class, block(2, *members))


def test_any_key_that_is_present_masks_its_pixel():
    found = parse_noise_map(noise_map([1024 * 3 + 5, 1024 * 511 + 2], [], [-1025, 1023]))

    assert found.keys.tolist() == [2 << 9 | 511, 5 << 9 | 3, 2 << 19 | 1023 << 9]
    assert found.whole_chips.tolist() == [2]


@pytest.mark.parametrize(
    ("orbit", "chips"),
    [(0, [1, 2, 3, 9]), (1999, [1, 2, 3, 9]), (2000, [5, 7, 8, 9]), (332_000, [5, 7, 8, 9]), (332_001, [9])],
)
def test_an_orbit_has_the_last_list_before_it_and_the_static_one(orbit, chips):
    found = parse_time_dead_map(dead_map({1000: [0x8001, 3], 2000: [5, 0x8007, 9]}, static=[9]))

    assert found.chips_at(orbit).tolist() == chips


def test_what_o2_ignores_is_ignored():
    def chips(*arguments, **options):
        return parse_time_dead_map(dead_map(*arguments, **options)).chips_at(0).tolist()

    assert chips({0: [1]}, [2], version=b"3") == [1]
    assert chips({0: [1]}, [2], is_default=True) == chips({}, [2]) == []
    assert chips({400_000: [1]}, [2]) == [2]


@pytest.mark.parametrize(
    ("parse", "content", "cause"),
    [
        (parse_noise_map, noise_map([], [1024 * 512 + 7]), "NoiseMap: chip 1 has a pixel in row 512, column 7"),
        (parse_noise_map, noise_map([-1]), "chip 0 has a pixel in row -1"),
        (parse_noise_map, noise_map([1], count=2), "the map of chip 1 ends early"),
        (parse_noise_map, noise_map([1], [2], count=1), "12 bytes too many"),
        (parse_noise_map, noise_map(count=2**31), "2,147,483,648 chips, and the limit is 65,536"),
        (parse_noise_map, dead_map({}), "it holds a o2::itsmft::TimeDeadMap"),
        (
            parse_time_dead_map,
            dead_map({7: [0x8005], 8: [9]}),
            "Map: its list for orbit 7 has a range from",
        ),
        (parse_time_dead_map, dead_map({7: []}, [0x8005, 4]), "its static list has a range from chip 5"),
        (parse_time_dead_map, dead_map({7: [], 6: []}), "6 follows 7"),
        (parse_time_dead_map, dead_map({7: []}, version=b"5"), "mMAP_VERSION is '5'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_map_is_refused_with_its_cause(parse, content, cause):
    with pytest.raises(UserError, match=cause):
        parse(content)


@pytest.mark.parametrize("seed", range(6))
def test_random_maps_come_back_as_written(tmp_path, seed):
    random = np.random.default_rng(seed)

    def chips():
        return np.flatnonzero(random.random(60) < random.random()) + random.choice([0, 24060])

    keys = np.unique(pixel_keys(*random.integers(0, [[24120], [512], [1024]], (3, 10**seed - 1))))
    written, lists = PixelMap(keys, chips().astype(np.uint16)), {1000 * n: chips() for n in range(seed + 1)}
    write_noise_map(tmp_path, written)
    write_time_dead_map(tmp_path, lists, always := chips())
    dead = parse_time_dead_map(TIME_DEAD_MAP.file_in(tmp_path).read_bytes())

    np.testing.assert_equal(vars(parse_noise_map(NOISE_MAP.file_in(tmp_path).read_bytes())), vars(written))
    for orbit, off in lists.items():
        assert dead.chips_at(orbit + 999).tolist() == sorted({*off, *always})


def test_a_changed_byte_gives_an_error_or_pixels_on_a_chip():
    random, opened = np.random.default_rng(1), 0
    for kind, content in (NOISE_MAP, noise_map([5, 2000], [-1025])), (TIME_DEAD_MAP, dead_map({3: [0x8001, 4]}, [7])):
        data = bytes(kind.bytes_in(content)[0])
        for place in range(len(data)):
            damaged = content.replace(data, data[:place] + random.bytes(1) + data[place + 1 :])
            with contextlib.suppress(UserError):
                if kind is NOISE_MAP:
                    assert (parse_noise_map(damaged).keys >> 19 < 2).all()
                else:
                    assert (np.diff(parse_time_dead_map(damaged).chips_at(3).astype(int)) > 0).all()
                opened += 1
    assert 20 < opened < 100
