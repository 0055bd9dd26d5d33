"""Checks the readers of conditions objects against files that O2's classes have written.

FOLDER holds reference/{ccdb,ccdb-extra,its-digits,quirks}.
"""

import json
import tempfile
from pathlib import Path

import click
import numpy as np

from o2flow.its.files import pixel_maps
from o2flow.its.files.condition_files import (
    DICTIONARY_PATH,
    GEOMETRY_PATH,
    parse_dictionary,
    parse_dictionary_shapes,
    parse_geometry,
)
from o2flow.track.field_object import parse_field


def expect(is_right: bool, what: str) -> None:
    if not is_right:
        raise click.ClickException(f"Wrong: {what}")
    click.echo(f"Right: {what}")


def check_maps(reference: Path, scratch: Path) -> None:
    listed = json.loads((reference / "its-digits/maps.json").read_text())
    for name, kind in ("NoiseMap", pixel_maps.NOISE_MAP), ("DeadMap", pixel_maps.DEAD_MAP):
        found = pixel_maps.parse_noise_map(kind.file_in(reference / "ccdb-extra").read_bytes(), kind)
        entries = [(chip, key) for chip, key, _ in listed[name]["chip_key_count"]]
        pixels = sorted(chip << 19 | key % 1024 << 9 | key // 1024 for chip, key in entries if key >= 0)
        chips = [chip for chip, key in entries if key < 0]
        expect(
            (found.keys.tolist(), found.whole_chips.tolist()) == (pixels, chips),
            f"the {len(pixels)} pixels and {len(chips)} whole chips of {name}",
        )
    content = pixel_maps.TIME_DEAD_MAP.file_in(reference / "ccdb-extra").read_bytes()
    dead = pixel_maps.parse_time_dead_map(content)
    for each in listed["TimeDeadMap"]:
        orbit, chips = each["orbit"], each["dead_chips"]
        expect(dead.chips_at(orbit).tolist() == chips, f"the {len(chips)} dead chips at orbit {orbit}")

    lists = np.split(dead.lists, dead.starts[1:-1])
    by_orbit = {int(orbit): pixel_maps.chips_of(words) for orbit, words in zip(dead.orbits, lists, strict=True)}
    pixel_maps.write_time_dead_map(scratch, by_orbit, pixel_maps.chips_of(dead.static_list))
    written = pixel_maps.TIME_DEAD_MAP.file_in(scratch).read_bytes()
    ours, o2s = (pixel_maps.TIME_DEAD_MAP.bytes_in(each)[0] for each in (written, content))
    expect(ours == o2s, "the bytes that o2flow writes for that map")


def check_class_versions(reference: Path) -> None:
    old = (reference / "ccdb" / DICTIONARY_PATH / "snapshot.root").read_bytes()
    new = (reference / "quirks/dictionary-root-6.36.root").read_bytes()
    topologies, shapes, new_shapes = parse_dictionary(old), parse_dictionary_shapes(old), parse_dictionary_shapes(new)
    expect(
        np.array_equal(parse_dictionary(new), topologies)
        and np.array_equal(new_shapes.patterns, shapes.patterns)
        and np.array_equal(new_shapes.groups, shapes.groups),
        f"the {len(topologies)} entries of the dictionary that ROOT 6.36 has written",
    )
    bz = parse_field((reference / "quirks/field-version-1-12kA.root").read_bytes())
    expect(round(bz, 3) == 2.045, f"{bz:.3f} kG from version 1 of GRPMagField at 12 kA")
    chips = parse_geometry((reference / "ccdb" / GEOMETRY_PATH / "snapshot.root").read_bytes())
    normals = chips["to_global"][:, :2, 1]
    facing = np.abs(np.cos(chips["alpha"]) * normals[:, 0] + np.sin(chips["alpha"]) * normals[:, 1])
    expect(len(chips) == 24120 and facing.min() > 0.9999, f"{len(chips)} chips, each at the angle of its matrix")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_maps(folder / "reference", Path(scratch))
    check_class_versions(folder / "reference")


if __name__ == "__main__":
    main()
