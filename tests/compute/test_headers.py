"""The headers are the only definition of what Python shares with kernels."""

import ctypes
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from compiling import compiled

from o2flow.compute import gpu_source, headers
from o2flow.compute.arguments import Signature
from o2flow.compute.headers import constant, dtype_of, enumerators, record, type_of
from o2flow.compute.memory import Array, Lease
from o2flow.configs.detector import MAX_LAYERS
from o2flow.its import records
from o2flow.its.finding.iterations import LENGTH_CLASSES, MIN_TRACK_LENGTH
from o2flow.tpc.clusters import CLUSTER

MODULES = sorted(headers.ROOT.glob("*/kernels/module.cpp"))
TOY = """#include "compute/kernels/kernel.h"
namespace toy {
constexpr int kRows = 3, kCells = 2 * kRows + 7 / 2;  // kRows = 4; would be wrong.
constexpr float kPitch = -26.88e-4f;
enum Fault { kNone, kCutShort };
template <class F>
struct alignas(16) PointOf {
  F %s;
};
using Point = PointOf<float>;
struct Mixed {
  static constexpr int kLength = kRows - 1;
  u8 flag;
  double values[kLength][kRows];

  O2FLOW_FN int sum() const { return flag ? int{1} : 0; }
  u32 word O2FLOW_SEEN_AS(u16 pad | u8 low, high);
  Point point;
};
struct Arrays {
  Span<int> %s;
  float scale;
};
O2FLOW_KERNEL(store, int, const Point& point, const Arrays& arrays) {
  arrays.first[0] = int(arrays.scale * point.x), arrays.second[0] = int(arrays.scale * point.y);
}
}  // namespace toy
"""


@pytest.fixture
def write_toy(tmp_path, monkeypatch):
    def forget():
        for function in vars(headers).values():
            getattr(function, "cache_clear", lambda: None)()

    def write(point="x, y", arrays="first, second"):
        (tmp_path / "toy/toy.h").write_text(TOY % (point, arrays))
        forget()

    (tmp_path / "toy").mkdir()
    monkeypatch.setattr(headers, "ROOT", tmp_path)
    yield write
    forget()


def test_structs_constants_and_enums_are_read(write_toy):
    write_toy()
    mixed = dtype_of("toy::Mixed")
    offsets = {name: offset for name, (_, offset) in mixed.fields.items()}
    assert offsets == {"flag": 0, "values": 8, "pad": 56, "low": 58, "high": 59, "point": 64}
    assert (mixed.itemsize, mixed["values"].shape, mixed["point"].names) == (80, (2, 3), ("x", "y"))
    assert [constant(f"toy::{name}") for name in ("kCells", "kPitch", "Mixed::kLength")] == [9, -26.88e-4, 2]
    assert enumerators("toy::Fault") == ["none", "cut short"]
    with pytest.raises(LookupError, match="toy::Missing"):
        dtype_of("toy::Missing")


def test_members_that_swap_places_in_a_header_are_followed(write_toy, tmp_path):
    points = []
    for number, order in enumerate([("x, y", "first, second"), ("y, x", "first, second"), ("y, x", "second, first")]):
        write_toy(*order)
        (folder := tmp_path / str(number)).mkdir()
        library = compiled('#include "toy/toy.h"', folder, f"-I{tmp_path}", entries=True)
        library.store_parameters.restype = ctypes.c_char_p
        signature, values = Signature("store", library.store_parameters().decode()), np.zeros(2, np.int32)
        both = Array(values.ctypes.data, 2, values.dtype, Lease())
        arrays = {"first": both[:1], "second": both[1:], "scale": 10}
        points.append(record("toy::Point", {"x": 1, "y": 2}))

        library.store(signature.pack(1, [points[-1], arrays]), 1)

        assert values.tolist() == [10, 20]
    with pytest.raises(TypeError, match="store: point must be toy::PointOf<float>"):
        signature.pack(1, [points[0], arrays])


def test_a_launch_refuses_another_struct_of_the_same_size(backend):
    kernels, beam = backend.kernels("its"), np.zeros(1, records.BEAM)[0]
    swapped = np.dtype([(name, "f4") for name in ("y", "x", "sigma", "tolerance")])
    with backend.pool.level():
        beams = backend.empty(1, records.BEAM)
        kernels.assume_beam(1, beam, beams)
        for other in (swapped, dtype_of("its::Hit"), np.dtype("V16")):
            assert other.itemsize == beam.nbytes
            with pytest.raises(TypeError, match="must be Span<its::Beam>"):
                kernels.assume_beam(1, beam, beams.view(other))
            with pytest.raises(TypeError, match="must be its::Beam"):
                kernels.assume_beam(1, np.zeros(1, other)[0], beams)
        for members in [(0.0, 0.0, 0.0, 0.0), {"x": 0, "y": 0, "sigma": 0, "tolerance": 0, "z": 0}]:
            with pytest.raises(TypeError, match="with the members x, y, sigma, tolerance"):
                kernels.assume_beam(1, members, beams)
        with pytest.raises(TypeError, match="must be Span<int>, not an array of float32"):
            kernels.copy_counts(1, beams.view(np.float32), beams.view(np.int32))


def structs_within(one):
    if one.members:
        yield one
    for part in [one.element] if one.element else one.members.values():
        yield from structs_within(type_of(part.name.partition("[")[0]) if part.dtype.shape else part)


def test_all_modules_compile_as_one_and_lay_their_structs_out_as_python_does(tmp_path):
    structs = {}
    for header in headers.ROOT.rglob("*.h"):
        namespace = header.relative_to(headers.ROOT).parts[0]
        kernel = r"^O2FLOW_KERNEL\w*\(\w+,(?: \d+,)?[^,]*,(.*?)\) \{"
        for parameters in re.findall(kernel, header.read_text(), re.M | re.S):
            for parameter in parameters.split(","):
                wanted = type_of(" ".join(parameter.split()[:-1]), namespace)
                structs |= {struct.name: struct for struct in structs_within(wanted)}
    assert {"its::Track", "its::HitTable", "tpc::Cluster", "ctf::Coding"} <= structs.keys()
    lines = [f'#include "{module}"' for module in MODULES]
    for name, struct in structs.items():
        lines.append(f"static_assert(sizeof({name}) == {struct.dtype.itemsize});")
        declared = re.sub(r"O2FLOW_SEEN_AS\(.*\)", "", headers._declaration(*name.partition("<")[0].split("::")))
        for member, (dtype, offset) in struct.dtype.fields.items():
            if re.search(rf" {member}[\[,; ]", declared):
                lines.append(f"static_assert(__builtin_offsetof({name}, {member}) == {offset});")
                lines.append(f"static_assert(sizeof({name}::{member}) == {dtype.itemsize});")
    compiled("\n".join(lines), tmp_path)


def test_commands_start_without_numpy_and_so_repeat_three_constants():
    code = "import sys, o2flow.its.settings; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    repeated = {"kMaxLayers": MAX_LAYERS, "kMinTrackLength": MIN_TRACK_LENGTH, "kLengthClasses": LENGTH_CLASSES}
    assert repeated == {name: constant(f"its::{name}") for name in repeated}


def test_the_records_that_users_see_keep_their_layout():
    def floats(*names):
        return [(name, "<f4") for name in names]

    state = [*floats("x", "alpha", "y", "z", "snp", "tgl", "q2pt"), ("cov", "<f4", (15,))]
    assert records.TRACK.descr == [
        *[("inner", state), ("outer", state), ("chi2", "<f4"), ("frame", "<i4")],
        *[("cluster_sizes", "<u8"), ("next_frame", "<i4"), ("iteration", "<i4")],
    ]
    assert records.VERTEX.descr == [*floats(*"xyz"), ("cov", "<f4", (6,)), ("frame", "<i4"), ("contributors", "<i4")]
    assert records.COMPACT_CLUSTER.descr == [("data", "<u4"), ("chip", "<u2")]
    assert records.CHIP.descr == [("to_global", "<f8", (3, 4)), ("alpha", "<f8")]
    assert records.TOPOLOGY.descr == [
        *floats(*"xz", "variance_x", "variance_z"),
        ("pixels", "<i4"),
        ("is_group", "<i4"),
    ]
    assert records.SPACE_POINT.descr == [
        *floats(*"xyz", "alpha", "variance_y", "variance_z"),
        *[("frame", "<i4"), ("layer", "<u2"), ("pixels", "<u2")],
    ]
    assert CLUSTER.descr == [
        *[("timeFlagsPacked", "<u4"), ("padPacked", "<u2"), ("sigmaTimePacked", "|u1"), ("sigmaPadPacked", "|u1")],
        *[("qMax", "<u2"), ("qTot", "<u2")],
    ]


@pytest.mark.parametrize("folder", ["its", "tpc", "track"])
def test_an_edit_to_any_header_that_the_compiler_reads_changes_the_gpu_source(folder, tmp_path, monkeypatch):
    def no_code(_, names):
        return [name for name in names if not name.endswith((".h", ".cpp")) and "." in name]

    shutil.copytree(headers.ROOT, root := tmp_path / "o2flow", ignore=no_code)
    monkeypatch.setattr(gpu_source, "ROOT", root)
    command = ["c++", "-MM", "-D__CUDACC__", "-I.", f"{folder}/kernels/module.cpp"]
    included = re.findall(r"\S+\.h\b", subprocess.check_output(command, cwd=root, text=True))
    assert "compute/kernels/gpu_lanes.h" in included
    sources = {gpu_source.module_source(folder)}
    for name in included:
        (root / name).write_text((root / name).read_text() + "// edited\n")
        sources.add(gpu_source.module_source(folder))
    assert len(sources) == len(included) + 1
