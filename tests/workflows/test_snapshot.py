"""o2flow snapshot, against servers on the loopback interface."""

import json
import random
import shutil
from pipes import shell, succeed

import pytest
from ccdb_server import CcdbServer
from click.testing import CliRunner
from ctf_inputs import CODEC, timeframe
from grid import Grid
from its_runs import small_sample

from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.devices.catalogue import ALL_CONDITIONS
from o2flow.devices.its.specs import TRACKER
from o2flow.errors import UserError
from o2flow.framework.conditions.objects import Absence
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.sources import Sources
from o2flow.io.conditions.orbit_reset import ORBIT_RESET, write_orbit_reset
from o2flow.io.conditions.run_record import RUN_RECORD, RunRecord, write_run_record
from o2flow.its.files.condition_files import MEAN_VERTEX_PATH, write_conditions
from o2flow.its.files.track_file import read_tracks
from o2flow.messages.headers import NO_TIME, Timing
from o2flow.track.field_object import FIELD, FIELD_PATH
from o2flow.workflows.overview import main

RUN, START, END, RCT = 550_000, 1_700_000_000_000, 1_700_000_060_000, "RCT/Info/RunInformation"
ORBITS_PER_SECOND = 11_245


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    write_conditions(folder, small_sample().conditions)
    write_orbit_reset(folder, 1000 * START)
    return {str(file.parent.relative_to(folder)): file.read_bytes() for file in folder.rglob("snapshot.root")}


def fill(server, objects):
    server.upload(RCT, b"", RUN, RUN + 1, SOR=START, EOR=END, STF=-1)
    for path, content in objects.items():
        server.upload(path, content, Cache_Valid_Until=2**62)


@pytest.fixture
def server(objects, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with CcdbServer() as server:
        fill(server, objects)
        yield server


def snapshot(server, *arguments, code=0):
    result = CliRunner().invoke(main, ["snapshot", "--condition-backend", server.url, *map(str, arguments)])
    assert result.exit_code == code, result.output
    return result.output


def offline(folder):
    return Sources(ConditionSettings(f"file://{folder}/ccdb"), TRACKER.conditions)


def content_at(sources, timestamp, path=MEAN_VERTEX_PATH):
    return None if isinstance(found := sources.find(path, timestamp), Absence) else found.content


def root_file(text):
    return b"root" + bytes(16) + text.encode()


def files_in(folder):
    return {file: file.lstat().st_mtime_ns for file in folder.rglob("*") if not file.is_dir()}


def test_the_tpcs_maps_are_fetched_unless_they_are_left_out(server):
    assert "TPC/Calib/CorrectionMapV2" in snapshot(server, "--run", RUN)
    assert "TPC/" not in snapshot(server, "--run", RUN, "--without-tpc", "-o", "its")


def test_a_run_is_fetched_with_a_token_and_reconstructed_without_the_server(objects, tmp_path, monkeypatch):
    (grid := Grid(tmp_path, monkeypatch)).make_token()
    FIELD.write(tmp_path / "later", [(-2.0,)])
    clusters = encode_its(CODEC, small_sample().timeframes[0].clusters)
    timings = [Timing(count, 29 * ORBITS_PER_SECOND + count * 22_490, RUN, START + 28_000) for count in range(2)]
    write_ctf(tmp_path / "ctf.root", [CtfTimeframe(timing, [clusters]) for timing in timings])
    with grid.server() as server:
        fill(server, objects)
        server.uploads[1:] = [
            (*each[:3], each[3] | {"Cache-Valid-Until": START + 30_000}) for each in server.uploads[1:]
        ]
        server.upload(FIELD_PATH, FIELD.file_in(tmp_path / "later").read_bytes(), START + 30_000)
        server.replicas = ["alien:///grid", "{}"]
        report = shell(tmp_path, f"o2flow snapshot --run {RUN} --condition-backend {server.url}").stdout

    assert f"Run {RUN}, from 2023-11-14 22:13:10 to 2023-11-14 22:14:30 UTC" in report
    rows = dict(line.split(None, 1) for line in report.splitlines() if line.startswith("  "))
    assert {spec.path for spec in ALL_CONDITIONS} <= rows.keys()
    assert (rows[FIELD_PATH][:9], rows[MEAN_VERTEX_PATH]) == ("2 objects", "absent")
    succeed(
        tmp_path,
        "o2flow-ctf-reader-workflow --onlyDet ITS --ctf-input ctf.root | "
        "o2flow-its-reco-workflow --clusters-from-upstream --gpu-device cpu",
    )
    fields = [entry.annotations.bz[0] for entry in read_tracks(tmp_path / "o2trac_its.root")]
    assert fields == [small_sample().conditions.bz, -2]


@pytest.mark.parametrize("seed", range(4))
def test_the_folder_answers_as_the_server_does(server, tmp_path, seed):
    """Uploads overlap at random. The newest wins, and shows for at least a step wherever it is not hidden."""
    choices, edges = random.Random(seed), range(START - 3500, END + 9000, 7001)
    spans = [sorted(choices.sample(edges, 2)) for _ in range(5)]
    for number, span in enumerate(spans):
        server.upload(MEAN_VERTEX_PATH, root_file(str(number)), *span)

    snapshot(server, "--run", RUN, "--step", 7)

    for time in (edge + shift for edge in edges for shift in (-1, 0, 3000)):
        valid = [root_file(str(number)) for number, (start, end) in enumerate(spans) if start <= time < end]
        assert content_at(offline(tmp_path), time) == (valid or [None])[-1]
    with pytest.raises(UserError, match="add this run with `o2flow snapshot`"):
        content_at(offline(tmp_path), END + 10_000, FIELD_PATH)


def test_a_rerun_downloads_only_what_has_changed_and_keeps_other_runs(server, tmp_path):
    server.upload(RCT, b"", RUN + 1, RUN + 2, SOX=START + 10**6, EOX=END + 10**6)
    server.upload(MEAN_VERTEX_PATH, root_file("first"), START, END)
    server.upload(MEAN_VERTEX_PATH, root_file("other run"), START + 10**6, END + 10**6)
    assert "1 object, 0.0 kB; absent for 20 s" in snapshot(server, "--run", RUN + 1)
    assert "Downloaded 1 of 5 objects" in snapshot(server, "--run", RUN)
    before = files_in(tmp_path)

    assert "Downloaded 0 of 5 objects" in snapshot(server, "--run", RUN)
    assert files_in(tmp_path) == before
    server.upload(MEAN_VERTEX_PATH, root_file("better"), START, END, created=9)
    assert "Downloaded 1 of 5 objects" in snapshot(server, "--run", RUN)
    assert server.codes_of(MEAN_VERTEX_PATH).count(200) == 3
    assert [content_at(offline(tmp_path), START + later)[20:] for later in (0, 10**6)] == [b"better", b"other run"]
    assert not any(b"first" in file.read_bytes() for file in (tmp_path / "ccdb" / MEAN_VERTEX_PATH).iterdir())
    next((tmp_path / "ccdb" / FIELD_PATH).glob("[0-9a-f]*.root")).write_text("damaged")
    assert "Downloaded 2 of 5 objects" in snapshot(server, "--run", RUN, "--condition-not-after", 5)
    assert content_at(offline(tmp_path), START) == root_file("first")
    assert content_at(offline(tmp_path), START, FIELD_PATH).startswith(b"root")


def test_ctfs_need_only_their_own_times_and_a_copy_of_the_folder_serves_too(server, tmp_path):
    write_ctf(tmp_path / "ctf.root", [timeframe(counter, ["ITS"]) for counter in (5, 900)])
    server.upload("USER/Gains", b"any bytes")

    snapshot(server, "ctf.root", "--also", "USER/Gains", "-o", "new/folder")
    shutil.copytree(tmp_path / "new/folder", tmp_path / "ccdb")

    stored = json.loads((tmp_path / "ccdb/o2flow-snapshot.json").read_text())
    assert stored["runs"] == [{"run": RUN, "start": START - 9995, "end": START + 10_900, "orbit_reset": 1000 * START}]
    assert stored["objects"][MEAN_VERTEX_PATH] == [{"start": START - 9995, "end": START + 10_900, "upload": None}]
    assert (tmp_path / "ccdb/USER/Gains/snapshot.root").read_bytes() == b"any bytes"
    assert not server.codes_of(RCT)
    clock = offline(tmp_path).clock
    times = [clock.time_of(Timing(0, seconds * ORBITS_PER_SECOND)) for seconds in (2, 20)]
    assert times == [START + 2000, NO_TIME]  # of data that has only orbits, as cluster files have


def test_the_runs_record_supplies_an_end_that_the_table_of_runs_lacks(server, tmp_path):
    server.upload(RCT, b"", RUN, RUN + 1, SOR=START)
    assert f"run {RUN} has no end yet" in snapshot(server, "--run", RUN, code=1)
    for run in RUN, RUN + 1:
        write_run_record(tmp_path / "made", RunRecord(run, START, END + 30_000 * (run - RUN), 32))
        server.upload(RUN_RECORD.path, RUN_RECORD.file_in(tmp_path / "made").read_bytes(), runNumber=run)

    assert "to 2023-11-14 22:14:30 UTC" in snapshot(server, "--run", RUN)


def test_a_failure_leaves_no_folder_and_changes_no_old_one(server, tmp_path):
    server.upload(MEAN_VERTEX_PATH, b"<html>", created=9)
    server.upload(FIELD_PATH, root_file("newer"), created=9)
    failures = {
        f"knows no run 7: it has no {RCT}": ["--run", 7],
        f"cannot read {MEAN_VERTEX_PATH} for {START - 10_000}: it is not a ROOT file": ["--run", RUN],
        f"has no USER/Gains for {START + 30_000}": ["--run", RUN, "--also", "USER/Gains"],
        "--also takes a CCDB path": ["--run", RUN, "--also", "../up"],
        "is a folder": ["--run", RUN, "--condition-remap", f"file://here={ORBIT_RESET.path}"],
    }
    for _ in "without a folder", "with one":
        before = files_in(tmp_path)
        for cause, arguments in failures.items():
            assert cause in snapshot(server, *arguments, code=1)
        assert files_in(tmp_path) == before
        snapshot(server, "--run", RUN, "--condition-not-after", 5)
    assert "has files that `o2flow snapshot` has not made" in snapshot(server, "--run", RUN, "-o", ".", code=1)
    assert "Name a run with --run" in snapshot(server, code=2)


def test_no_server_is_asked_unless_the_user_names_one(monkeypatch):
    monkeypatch.delenv("DPL_CONDITION_BACKEND", raising=False)

    assert "Missing option '--condition-backend'" in CliRunner().invoke(main, ["snapshot", "--run", "1"]).output
