"""What an output may replace."""

import os
import shutil
import stat
from pathlib import Path

import pytest
import uproot

from o2flow.errors import UserError
from o2flow.io import kinds
from o2flow.io.outputs import Outputs
from o2flow.io.provenance import Provenance
from o2flow.io.stored_provenance import read_provenance
from o2flow.simulation.sample import SimulationOptions, write_sample

OLD = Path(__file__).parent / "release-0.2.0"
MINE = Path("mine.txt")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path=MINE, text="new", kind=kinds.DEVICE_OUTPUT, inputs=(), cut=None, meanwhile=lambda temporary: None):
    with Outputs(inputs) as outputs:
        (temporary := outputs.stage(path, kind)).write_text(text)
        meanwhile(temporary)
        outputs.publish(Provenance(cut=cut))


def texts():
    return {path.name: path.read_text() for path in Path().iterdir() if path.suffix != ".json"}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("field.root", "field"),
        ("workflow.json", kinds.WORKFLOW),
        ("report.json", kinds.REPORT),
        ("graph.mmd", kinds.MERMAID),
        ("vertices.csv", kinds.RESULT_TABLE),
    ],
)
def test_an_output_of_0_2_0_is_replaced_by_its_own_kind_alone(name, kind):
    shutil.copytree(OLD, ".", dirs_exist_ok=True)

    for other in ("its-tracks", kinds.METRICS, kinds.TASK_LOG):
        with pytest.raises(UserError, match="o2flow has not written it, or not as this kind"):
            write(Path(name), kind=other)
    write(Path(name), kind=kind)

    assert Path(name).read_text() == "new"


def test_an_empty_file_and_our_own_are_replaced_but_not_once_the_user_has_changed_it():
    MINE.touch()
    write(text="one")
    write(text="two")

    for edited in ("owt", "two and more"):
        MINE.write_text(edited)
        with pytest.raises(UserError, match="o2flow has not written it"):
            write()
        assert texts() == {MINE.name: edited}


def test_a_foreign_file_of_the_sidecars_name_stays():
    Path(f"{MINE}.provenance.json").write_text("{}")

    with pytest.raises(UserError, match=r"provenance\.json: it exists"):
        write()


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("is_output", [False, True])
def test_an_input_or_another_output_is_known_through_a_link(link, is_output):
    write(text="old")
    link(MINE, "link")
    output, other = (Path("link"), MINE) if is_output else (MINE, Path("link"))

    with pytest.raises(UserError, match="it is an input of this run"):
        write(output, inputs=[other])
    (outputs := Outputs()).reserve(MINE, kinds.DEVICE_OUTPUT)
    with pytest.raises(UserError, match="two outputs have this name"):
        outputs.reserve(Path("link"), kinds.DEVICE_OUTPUT)


def test_a_read_only_file_stays_for_root_too():
    write(text="old")
    MINE.chmod(0o444)

    with pytest.raises(UserError, match="it is read-only"):
        write()


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o666])
def test_permissions_are_kept_and_the_partial_file_is_private(permissions):
    write()
    MINE.chmod(permissions)
    seen = []

    write(meanwhile=lambda temporary: seen.append(mode(temporary)))
    write(cut="a signal")

    assert (seen, mode(MINE), mode(Path("mine.cut.txt"))) == ([0o600], permissions, permissions)


def test_a_file_that_appears_during_the_run_stays_and_so_do_the_results():
    with pytest.raises(UserError, match=r"o2flow has not written it.* The results are in .*mine\.new\.txt"):
        write(meanwhile=lambda _: MINE.write_text("theirs"))

    assert texts() == {"mine.txt": "theirs", "mine.new.txt": "new"}


def test_a_cut_output_replaces_nothing_not_even_another():
    for number in "123":
        write(text=number, cut="a signal")

    assert texts() == {"mine.txt": "1", "mine.cut.txt": "2", "mine.cut-2.txt": "3"}
    assert read_provenance(Path("mine.cut.txt"))["cut"] == "a signal"


@pytest.mark.parametrize("name", ["o2clus_its.root", "ccdb/ITS/Config/Geometry/snapshot.root"])
def test_the_simulator_leaves_another_programs_file_in_its_own_sample(name):
    write_sample(".", SimulationOptions(events=1))
    Path("truth.npz").chmod(0o600)
    write_sample(".", SimulationOptions(events=1))
    uproot.recreate(name).close()
    theirs = Path(name).read_bytes()

    with pytest.raises(UserError, match="o2flow has not written it"):
        write_sample(".", SimulationOptions(events=2))

    assert (Path(name).read_bytes(), mode(Path("truth.npz"))) == (theirs, 0o600)
