"""What every reader takes: lists, patterns, text lists, folders and a farm's directory."""

import shutil
import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import o2flow
from o2flow.api.sources import chosen_entries
from o2flow.barrel.files.secondary_vertex_file import V0Entry, V0Writer
from o2flow.barrel.v0.records import V0
from o2flow.io.provenance import Provenance
from o2flow.messages.table import Table
from o2flow.ops.farm.inputs import InputFile
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.records import Failure, InputRecord, TaskRecord
from o2flow.simulation.sample import SimulationOptions, write_sample

NAME = "o2_secondary_vertex.root"


def write(path, *counters, rows=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with V0Writer(path) as writer:
        for counter in counters:
            writer.write(V0Entry(counter, 0, 0, Table.of(np.zeros(rows, V0))), 1)


def counters(source, **options):
    whole = o2flow.read_v0s(source, **options).tf_counter.tolist()
    assert [part.tf_counter.tolist() for part in o2flow.iterate_v0s(source, **options)] == [[each] for each in whole]
    return whole


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, own in ("run2", (0, 1)), ("run10", (2,)), ("run11", ()), ("odd [1], é", (3, 4)):
        write(Path(folder, NAME), *own)


def farm(folders, failed=0, pending=0, merged=()):
    files = [InputFile(f"in{number}", str(number)) for number in range(len(folders) + failed + pending)]
    manifest = Manifest(Path("farm"), files, Provenance())
    for folder, file in reversed(list(zip(folders, files, strict=False))):
        size = (Path(shutil.copytree(folder, f"farm/tasks/{folder}")) / NAME).stat().st_size
        inputs = (InputRecord(file.name, file.id, 0, 0, 1),)
        manifest.add_task(TaskRecord(f"tasks/{folder}", "", "", 0, 1, inputs, {NAME: size}, {}, ()))
    for file in files[len(folders) :][:failed]:
        manifest.add_failure(file, Failure(file.name, "it is damaged"))
    if merged:
        write(Path("farm", NAME), *merged)
        manifest.merged[NAME] = folders
    manifest.write("finished")


@pytest.mark.usefixtures("runs")
def test_every_way_to_name_files_gives_them_in_order():
    Path("lists").mkdir()
    Path("lists/files.txt").write_bytes(f"\ufeff# runs\r\n../run1*/{NAME}\r\n\r\n'odd [1], é'\r\n".encode())

    assert counters(f"run*/{NAME}") == counters("run*") == counters(["run2", Path("run10", NAME)]) == [0, 1, 2]
    assert counters(list(Path().glob("odd*/*.root"))) == counters("odd [1], é") == [3, 4]
    assert counters("lists/files.txt") == [2, 3, 4]
    assert counters(f"**/{NAME}", timeframes=slice(1, -1)) == [4, 0, 1]
    assert o2flow.read_v0s("run11").type.content == o2flow.read_v0s("run2").type.content
    with pytest.warns(UserWarning, match="is named again, and is read once"):
        assert counters(["run2", f"run2/{NAME}"]) == [0, 1]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), *[st.none() | st.integers(-9, 9)] * 2)
def test_timeframes_are_sliced_like_one_list(counts, first, end):
    files = {str(name): [(name, entry) for entry in range(count)] for name, count in enumerate(counts)}

    chosen = chosen_entries(list(files), slice(first, end), lambda name: len(files[name]))

    assert [each for name, own in chosen for each in files[name][own]] == sum(files.values(), [])[first:end]  # noqa: RUF017


@pytest.mark.usefixtures("runs")
def test_a_farm_gives_its_tasks_in_the_order_of_its_list():
    farm(["run2", "run11", "run10"])

    assert counters("farm") == [0, 1, 2]
    with pytest.raises(o2flow.UserError, match=f"the farm has written no AO2D.root, but {NAME}"):
        o2flow.read_aod("farm")
    Path("farm/tasks/run10", NAME).unlink()
    with pytest.raises(o2flow.UserError, match=r"incomplete: farm/tasks/run10/.* is missing"):
        next(o2flow.iterate_v0s("farm"))


@pytest.mark.usefixtures("runs")
def test_a_merged_file_is_not_read_beside_its_parts():
    farm(["run2", "run10"], merged=(0, 1, 2))

    assert counters("farm") == [0, 1, 2]
    with pytest.raises(o2flow.UserError, match="repeats data of the merged"):
        counters(f"farm/**/{NAME}")


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(("failed", "pending"), [(1, 0), (0, 2)])
def test_an_incomplete_farm_is_refused_and_says_how_to_read_its_part(failed, pending):
    farm(["run2"], failed, pending)

    with pytest.raises(o2flow.UserError, match=f"{failed} have failed and {pending} are not done") as error:
        counters("farm")
    assert counters(str(error.value).split()[-1]) == [0, 1]


@pytest.mark.usefixtures("runs")
def test_what_names_nothing_or_a_mixture_is_refused():
    write_sample("sample", SimulationOptions(events=1, timeframes=2, tpc_clusters=100))
    shutil.copytree("sample", "sample2")

    assert [each.timing.tf_counter for each in o2flow.read_its_clusters("sample*")] == [0, 1, 2, 3]
    assert len(list(o2flow.read_tpc_compressed("sample*"))) == len(list(o2flow.read_tpc_clusters("s*/*true*"))) == 4
    for source, cause in [
        ("run3*/*.root", r"no file matches the pattern 'run3\*/\*.root'"),
        ("run3", "run3: No such file"),
        ([], "names no file"),
        (7, "must be a path or a list of paths"),
        ("sample", f"this folder has no {NAME}"),
        (["run2", "sample/o2clus_its.root"], "mixed kinds: .*o2clus_its.root has ITS clusters, and run2.* has V0s"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            next(o2flow.iterate_v0s(source))
    with pytest.raises(o2flow.UserError, match="its format is 'v0s 1', not aod"):
        o2flow.read_aod(f"run2/{NAME}")


def test_an_iteration_keeps_no_part(tmp_path):
    write(tmp_path / NAME, *range(8), rows=20_000)
    tracemalloc.start()
    held = [(ak.count(part.v0s.pt), tracemalloc.get_traced_memory()[0]) for part in o2flow.iterate_v0s(tmp_path)]
    tracemalloc.stop()

    assert [count for count, _ in held] == [20_000] * 8
    assert held[-1][1] - held[1][1] < 20_000 * V0.itemsize
