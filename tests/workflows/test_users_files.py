"""No command destroys a file of the user's, and a cut run replaces none."""

import json
import shutil
import signal
import stat
import subprocess
from pipes import shell, shell_environment, succeed, wait_for

import pytest
import uproot
from ctf_inputs import timeframe

import o2flow
from o2flow.ctf.file_writer import write_ctf
from o2flow.io.stored_provenance import read_provenance
from o2flow.simulation.sample import SimulationOptions, write_sample

READER, TRACKER = "o2flow-its-cluster-reader-workflow", "o2flow-its-reco-workflow --clusters-from-upstream"
RECORDER, QC = "o2flow-timeframe-writer-workflow", "o2flow-its-qc-workflow"
TPC = "o2flow-tpc-reco-workflow --input-type compressed-clusters"
INPUT, FOREIGN, TWICE = "it is an input of this run", "o2flow has not written it", "two outputs have this name"
DEVICE = """if True:
    from pathlib import Path
    from o2flow.dpl import device, main, output_file

    @device(inputs="frames:ITS/CLUSTERSROF/0")
    def note(frames, table=Path("table.txt"), out=output_file("out.txt")):
        out.write_text("noted")

    main(note)"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    write_sample(folder, SimulationOptions(timeframes=2, events=5, tpc_clusters=300))
    write_ctf(folder / "ctf.root", [timeframe(0)])
    uproot.recreate(folder / "theirs.root").close()
    (folder / "link.root").symlink_to("tpc-compclusters.root")
    for name, text in {"list.txt": "ctf.root", "device.py": DEVICE, "keys.ini": "[HBFUtils]\nrunNumber=1"}.items():
        (folder / name).write_text(text)
    (folder / "points.csv").write_text("x,y,z\n")
    (folder / "checks.xml").write_text("<mine/>")
    return folder


@pytest.fixture
def work(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "work", symlinks=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{READER} | {TRACKER} --outfile o2clus_its.root --run", INPUT),
        (f"{READER} | {TRACKER} --outfile theirs.root --run", FOREIGN),
        (f"{READER} | {TRACKER} --report o2trac_its.root --run", TWICE),
        (f"{READER} | {TRACKER} --report ccdb/ITS/Config/Geometry/snapshot.root --run", INPUT),
        (f"{TPC} --output-type compressed-clusters --outfile link.root --run", INPUT),
        (f"o2flow-ctf-reader-workflow --ctf-input list.txt | {RECORDER} --outfile ctf.root --run", INPUT),
        (f"o2flow-ctf-reader-workflow --ctf-input list.txt | {RECORDER} --outfile list.txt --run", INPUT),
        (f"{READER} | python device.py --out truth.npz --run", FOREIGN),
        (f"{READER} | python device.py --out device.py --run", INPUT),
        (f"{READER} | python device.py --out performanceMetrics.json --resources-monitoring 1 --run", TWICE),
        (f"{READER} --configFile keys.ini --report keys.ini --run", FOREIGN),
        (f"{READER} --report list.txt --pipeline nobody:2 --run", "names no device"),
        (f"{READER} --dump-workflow-file o2clus_its.root", FOREIGN),
        (f"{READER} --mermaid list.txt", FOREIGN),
        ("o2flow-track-points points.csv --detector its3 -o a.csv --vertices points.csv", INPUT),
        ("o2flow-taskwrapper device.py true", FOREIGN),
        ("o2flow-full-system-test", FOREIGN),
    ],
)
def test_an_output_that_would_destroy_a_file_is_refused_before_any_work(work, command, cause):
    before = contents(work)

    result = shell(work, command)

    assert (result.returncode, cause in result.stdout) == (1, True), result.stdout
    assert not any(word in result.stdout for word in ("pushes", "Pushing", "Read CTF", "Traceback"))
    assert contents(work) == before


def test_the_log_is_an_output_too(work):
    assert shell(work, f"{READER} --report log > log").returncode == 1
    assert "the log of this run goes there" in (work / "log").read_text()


def test_a_rerun_replaces_every_output_and_keeps_its_permissions_but_a_cut_run_replaces_none(work):
    pipe = (
        f"{READER} {{0}} | {TRACKER} | {QC} --without-tpc | {RECORDER} --dataspec ITS/TRACKS | python device.py | "
        f"{TPC} --output-type clusters {{0}} --report report.json --resources-monitoring 1"
    )
    inputs = contents(work)
    succeed(work, pipe.format(""))
    for path in (outputs := contents(work).keys() - inputs.keys()):
        path.chmod(0o600)
    succeed(work, pipe.format(""))
    assert {stat.S_IMODE(path.stat().st_mode) for path in outputs} == {0o600}
    whole = {path: path.read_bytes() for path in outputs if path.name not in ("report.json", "performanceMetrics.json")}

    command = f"exec o2flow-dpl-run < <({pipe.format('--loop -1 --delay 600')}) > log"
    with subprocess.Popen(["bash", "-c", command], cwd=work, env=shell_environment(), stdin=subprocess.DEVNULL) as run:
        lines = ("ITSTrackWriter pulled", "Writing 300 TPC")
        wait_for(lambda: (work / "log").exists() and all(line in (work / "log").read_text() for line in lines))
        run.send_signal(signal.SIGTERM)

    assert run.returncode == 143
    assert {path: path.read_bytes() for path in whole} == whole
    names = (
        "o2trac_its.cut.root",
        "tpc-native-clusters.cut.root",
        "its-qc.cut.root",
        "timeframes.cut.o2tf",
        "out.cut.txt",
    )
    assert {read_provenance(work / name)["cut"] for name in names} == {"SIGTERM has ended it"}
    assert "cut short: SIGTERM has ended it" in (work / "its-qc.cut.html").read_text()
    assert json.loads((work / "report.json").read_text())["cut"] == uproot.open(work / names[0])["o2flow_cut"]
    told = "has only a part of its run: SIGTERM has ended it"
    with pytest.warns(UserWarning, match=told):
        assert len(o2flow.read_tracks(work / names[0])) == 2
    with pytest.warns(UserWarning, match=told):
        next(o2flow.read_tpc_clusters(work / names[1]))
    assert f"[WARN] {names[3]} {told}" in succeed(work, f"o2flow-timeframe-reader-workflow --infile {names[3]}")
    assert f"Warning: {names[0]} {told}" in shell(work, f"o2flow-its-score . {names[0]}").stdout
