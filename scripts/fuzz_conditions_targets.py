"""Conditions objects, the records of snapshots, and the grid token."""

import json
import os
import ssl
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
from fuzz_tools import Trial, spoilt_bytes, spoilt_text, spoilt_tree, target, unsealed

from o2flow.framework.conditions import tls
from o2flow.framework.conditions.manifest import MANIFEST, RunSpan, Stretch, Upload
from o2flow.framework.conditions.objects import digest
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.snapshot_folder import SnapshotFolder
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.io.conditions.orbit_reset import ORBIT_RESET, parse_orbit_reset
from o2flow.io.conditions.run_record import RUN_RECORD, parse_run_record
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.cursor import block_bytes, counted_bytes
from o2flow.io.root.layouts import layout
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.files import condition_files, o2_objects, pixel_maps, run_parameters
from o2flow.its.records import CHIP, TOPOLOGY, Conditions, MeanVertex
from o2flow.messages.headers import Timing
from o2flow.tpc.files import drift_files, scaling_files, shift_table, spline_map
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.correction_grid import Grid, Shifts
from o2flow.tpc.tracking.correction_settings import MAP_PATH
from o2flow.track.field_object import FIELD, parse_field

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import tpc_calibrations

_BY_ROOT = Path(__file__).resolve().parents[1] / "tests/formats"
_CHIPS = np.array([([[0, 1, 0, 2], [-1, 0, 0, 0.5], [0, 0, 1, -3]], 0)] * 2, CHIP)
_CONDITIONS = Conditions(-5.0, _CHIPS, np.ones(2, TOPOLOGY), MeanVertex(0, 0, 0, 0.01, 0.01, 6))
_GEOMETRY = Kind(condition_files.GEOMETRY_PATH, Format("its-geometry", 1), o2_objects.GEOMETRY_CLASS)
_DICTIONARY = Kind(condition_files.DICTIONARY_PATH, Format("its-dictionary", 2), o2_objects.DICTIONARY_CLASS)
_MEAN_VERTEX = Kind(condition_files.MEAN_VERTEX_PATH, Format("mean-vertex", 1), o2_objects.MEAN_VERTEX_CLASS)

Parser = Callable[[bytes], object]


def object_trial(folder: Path, kind: Kind, *parsers: Parser) -> Trial:
    """Half the trials spoil the object alone, since the streamers are most of its file."""
    sound = unsealed(kind.file_in(folder))
    data = bytes(kind.bytes_in(sound)[0])
    for parse in parsers:
        parse(sound)

    def trial(rng: Random) -> None:
        in_place = sound.replace(data, spoilt_bytes(rng, data)[: len(data)].ljust(len(data), b"\0"))
        rng.choice(parsers)(rng.choice((in_place, spoilt_bytes(rng, sound))))

    return trial


def root_trial(folder: Path, name: str, kind: Kind, parse: Parser) -> Trial:
    """Of an object that ROOT has written, stored anew without compression."""
    data, layouts = kind.bytes_in((_BY_ROOT / name).read_bytes())
    replace(kind, layouts=tuple(layouts)).write_bytes(folder, bytes(data), VERSION_ONLY)
    return object_trial(folder, kind, parse)


@target
def noise_map(folder: Path) -> Trial:
    pixels = pixel_maps.PixelMap(pixel_maps.pixel_keys([0, 0, 3], [1, 511, 7], [2, 2, 1023]), np.uint16([2]))
    with mock.patch.object(pixel_maps, "ITS_CHIPS", 5):
        pixel_maps.write_noise_map(folder, pixels)
    return object_trial(folder, pixel_maps.NOISE_MAP, pixel_maps.parse_noise_map)


@target
def time_dead_map(folder: Path) -> Trial:
    def use(content: bytes) -> object:
        dead = pixel_maps.parse_time_dead_map(content)
        return [dead.chips_at(orbit) for orbit in (0, 1000, 2**32 - 1)]

    pixel_maps.write_time_dead_map(folder, {10: [1, 2, 3, 9], 1000: [], 2000: [5]}, [7, 8])
    return object_trial(folder, pixel_maps.TIME_DEAD_MAP, use)


@target
def cluster_dictionary(folder: Path) -> Trial:
    shapes = DictionaryShapes(np.uint8([1, 2, 0xC0, 2, 4, 255]), np.int32([-1, 0]))
    condition_files.write_conditions(folder, _CONDITIONS, shapes=shapes)
    return object_trial(folder, _DICTIONARY, condition_files.parse_dictionary, condition_files.parse_dictionary_shapes)


@target
def geometry(folder: Path) -> Trial:
    layouts = (
        layout("o2::detectors::DetMatrixCache", 1, "int mSize; Cache mL2G"),
        layout("Cache", 1, "vector<Matrix> mCache"),
        layout("Matrix", 1, "BASE Transform"),
        layout("Transform", 1, "double fM[12]"),
    )
    matrices = block_bytes(1, block_bytes(0x4009, b"\0\1", counted_bytes(_CHIPS["to_global"], ">f8")))
    base = block_bytes(1, block_bytes(1, len(_CHIPS).to_bytes(4), matrices))
    data = block_bytes(3, base, counted_bytes(_CHIPS["alpha"], ">f4"))
    replace(_GEOMETRY, layouts=layouts).write_bytes(folder, data, VERSION_ONLY)
    return object_trial(folder, _GEOMETRY, condition_files.parse_geometry)


@target
def field(folder: Path) -> Trial:
    members = {"mL3Current": 12000, "mUniformField": False}
    kind = replace(FIELD, layouts=(layout(FIELD.o2_class, 1, "float mL3Current; bool mUniformField"),))
    kind.write_object(folder, members, VERSION_ONLY)
    return object_trial(folder, FIELD, parse_field)


@target
def mean_vertex(folder: Path) -> Trial:
    return root_trial(folder, "mean_vertex.root", _MEAN_VERTEX, condition_files.parse_mean_vertex)


@target
def alpide_param(folder: Path) -> Trial:
    name = "root-6.36/alpide_param.root"
    return root_trial(folder, name, run_parameters.ALPIDE_PARAM, run_parameters.parse_alpide_param)


@target
def beams(folder: Path) -> Trial:
    return root_trial(folder, "root-6.36/beams.root", run_parameters.BEAMS, run_parameters.parse_beam_type)


@target
def run_record(folder: Path) -> Trial:
    return root_trial(folder, "root-6.36/run.root", RUN_RECORD, parse_run_record)


@target
def orbit_reset(folder: Path) -> Trial:
    return root_trial(folder, "root-6.36/orbit_reset.root", ORBIT_RESET, parse_orbit_reset)


@target
def conditions_tables(folder: Path) -> Trial:
    condition_files.write_conditions(folder, _CONDITIONS)
    parsers = {
        FIELD: parse_field,
        _GEOMETRY: condition_files.parse_geometry,
        _DICTIONARY: condition_files.parse_dictionary,
        _MEAN_VERTEX: condition_files.parse_mean_vertex,
    }
    sound = [(parse, unsealed(kind.file_in(folder))) for kind, parse in parsers.items()]

    def trial(rng: Random) -> None:
        parse, content = rng.choice(sound)
        parse(spoilt_bytes(rng, content))

    return trial


@target
def tpc_drift(folder: Path) -> Trial:
    tpc_calibrations.write_tgl(folder, 2.6, offsets=(1.4, 0.1))
    tpc_calibrations.write_laser(folder, (1.01, 0.99), 2.6)
    parsers: dict[Kind, Parser] = {drift_files.TGL: drift_files.parse_tgl, drift_files.LASER: drift_files.parse_laser}
    trials = [object_trial(folder, kind, parse) for kind, parse in parsers.items()]
    return lambda rng: rng.choice(trials)(rng)


@target
def tpc_scaling(folder: Path) -> Trial:
    tpc_calibrations.write_scaler(folder, 1000, range(30), range(30), ion_drift=10)
    tpc_calibrations.write_weights(folder, -10, 2, range(6))
    tpc_calibrations.write_episodes(folder, [1000, 1020])
    tpc_calibrations.write_parameters(folder, lumiMean=1)
    kinds = scaling_files.SCALER, scaling_files.WEIGHTS, scaling_files.M_SHAPE, scaling_files.PARAMETERS
    sound = [unsealed(kind.file_in(folder)) for kind in kinds]

    def trial(rng: Random) -> None:
        spoilt = rng.choice(sound)
        scaler, weights, episodes, parameters = (spoilt_bytes(rng, each) if each is spoilt else each for each in sound)
        scaling_files.parse_scaler(scaler).mean_before(1020, rng.choice((None, scaling_files.parse_weights(weights))))
        scaling_files.parse_episodes(episodes).has_one_at(1010)
        scaling_files.parse_parameters(parameters)

    return trial


def _sample(shifts: Shifts | None) -> None:
    if shifts:
        assert np.isfinite(shifts.sampled(np.array([0, 35]), np.array([0, 151]), *Grid(3, 3).axes)).all()


@target
def tpc_splines(folder: Path) -> Trial:
    """The splines' values are nearly all of the file, so each trial spoils one of the other parts."""
    tpc_calibrations.write_splines(folder, MAP_PATH)
    kind = shift_table.MAPS[MAP_PATH]
    sound = unsealed(kind.file_in(folder))
    data = bytes(kind.bytes_in(sound)[0])
    start = sound.index(data[:1000])
    scenarios = start + 152 * spline_map.ROW.itemsize + 36 * 152 * spline_map.SECTOR_ROW.itemsize
    parts = [
        (start, 200),
        (start, 5000),
        (scenarios, 1500),
        (start + len(data) - 2400, 2400),
        (start + len(data), 9000),
    ]

    def trial(rng: Random) -> None:
        first, size = rng.choice(parts)
        part = sound[first : first + size]
        content = sound[:first] + spoilt_bytes(rng, part)[: len(part)].ljust(len(part), b"\0") + sound[first + size :]
        with kind.reading():
            shifts = spline_map.parse_spline_map(kind, content)
        _sample(shifts)

    return trial


@target
def tpc_shifts(folder: Path) -> Trial:
    shift_table.write_correction(folder, CorrectionMap.from_arrays(1, 2, 3))
    kind, path = shift_table.MAPS[MAP_PATH], folder / "shifts.csv"
    sound = unsealed(kind.file_in(folder))
    lines = (f"{row},{y},{length},1.5,0,-2" for row in (0, 151) for y in (-0.17, 0.17) for length in (0, 100, 250))
    text = "\n".join(["row,y_over_x,drift_length,dx,dy,dz", *lines])

    def trial(rng: Random) -> None:
        path.write_bytes(spoilt_bytes(rng, text.encode()))
        with kind.reading():
            is_text = rng.random() < 0.8
            table = (
                shift_table.read_shift_table(path)
                if is_text
                else shift_table.parse_shift_table(kind, spoilt_bytes(rng, sound))
            )
        _sample(table)

    return trial


@target
def snapshot_records(folder: Path) -> Trial:
    spec, contents = ConditionSpec("object", "A/B"), {digest(b"object"): b"object"}
    stretches = [Stretch(0, 50, Upload(digest(b"object"), "tag", 0, 99)), Stretch(50, 60, None)]
    SnapshotFolder(folder / "ccdb").add([RunSpan(1, 0, 60, 5)], {spec.path: stretches}, contents)
    files = {file: json.loads(file.read_bytes()) for file in sorted((folder / "ccdb").rglob("*.json"))}
    assert folder / "ccdb" / MANIFEST in files

    def trial(rng: Random) -> None:
        chosen = rng.choice(list(files))
        for file, sound in files.items():
            file.write_text(json.dumps(spoilt_tree(rng, sound) if file == chosen else sound))
        sources = Sources(ConditionSettings(f"file://{folder}/ccdb"), [spec])
        sources.find(spec.path, sources.clock.time_of(Timing(0, 100)))
        SnapshotFolder(folder / "ccdb").stored(spec.path, 10)

    return trial


@target
def grid_token(folder: Path) -> Trial:
    import trustme

    token = trustme.CA().issue_cert("physicist.example")
    certificate, key = token.cert_chain_pems[0].bytes(), token.private_key_pem.bytes()
    os.environ |= {"JALIEN_TOKEN_CERT": str(folder / "certificate"), "JALIEN_TOKEN_KEY": str(folder / "key")}

    def trial(rng: Random) -> None:
        inside = ssl.DER_cert_to_PEM_cert(spoilt_bytes(rng, ssl.PEM_cert_to_DER_cert(certificate.decode()))).encode()
        (folder / "certificate").write_bytes(rng.choice((certificate, inside, spoilt_text(rng, certificate))))
        (folder / "key").write_bytes(rng.choice((key, spoilt_text(rng, key))))
        tls.tls_context(tls.find_token())

    return trial
