"""o2flow-farm with real workers."""

import glob
import os
import signal
import subprocess
import sys
from pathlib import Path
from pipes import is_gone, shell, shell_environment, wait_for

import psutil
import pytest
import uproot
from farms import cluster, manifest_of

import o2flow
from o2flow.io.stored_provenance import read_provenance
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.qc.run_file import read_run
from o2flow.simulation.sample import SimulationOptions, write_sample

CHECKOUT = Path(__file__).parents[3]
ITS = "o2flow-its-cluster-reader-workflow | o2flow-its-reco-workflow --clusters-from-upstream"
VERTEXING = "o2flow-primary-vertexing-workflow | o2flow-secondary-vertexing-workflow | o2flow-aod-producer-workflow"
FIELD = "GLO/Config/GRPMagField/snapshot.root"
RECORDING = "o2flow-its-cluster-reader-workflow {} | o2flow-timeframe-writer-workflow"


@pytest.fixture
def runs(tmp_path):
    """With 1, 2 and 3 timeframes."""
    for number in (1, 2, 3):
        write_sample(tmp_path / f"run{number}", SimulationOptions(timeframes=number, events=5, seed=number))
    return tmp_path


@pytest.fixture
def scheduler():
    """Its one worker claims to have two GPUs."""
    with cluster(threads_per_worker=2, resources={"GPU": 2}) as workers:
        yield workers


def test_a_killed_worker_and_a_corrupt_file_leave_the_tracks_of_a_serial_run(tmp_path):
    script = [sys.executable, CHECKOUT / "scripts/check_farm.py", "--files", "4", "--", "--retries", "1"]

    result = subprocess.run(script, env=shell_environment(), cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Progress: 3 of 4 files" in result.stdout
    assert "Traceback" not in result.stdout + result.stderr


def test_a_group_with_a_bad_file_is_split_and_a_rerun_does_only_what_has_changed(runs, scheduler):
    farm = f"o2flow-farm --scheduler {scheduler.scheduler_address} --files-per-task 2 --retries 1 --merge"
    command = (
        f"{ITS} --condition-backend file://run1/ccdb | o2flow-its-qc-workflow --root-layout o2 | "
        f"{farm} run3,run1 run2 ./run3/o2clus_its.root bad.root missing.root"
    )
    (runs / "bad.root").write_text("Error 404\n")

    first = shell(runs, command)

    with pytest.warns(UserWarning, match="it lacks 2 of the farm's 5 files"):
        manifest, merged = manifest_of(runs), o2flow.read_tracks(runs / "farm/o2trac_its.root")
    assert first.returncode == 1, first.stdout
    assert "is named again" in first.stdout
    assert [[each["timeframes"] for each in task["inputs"]] for task in manifest["tasks"]] == [[3, 1], [2]]
    missing, bad = manifest["failures"]
    assert (missing["attempts"], bad["attempts"]) == (0, 2)
    assert "No such file" in missing["cause"]
    assert "bad.root: it is not a ROOT file" in bad["cause"]
    assert "First failure" in (runs / "farm" / bad["log"]).read_text()
    assert merged.tf_counter.tolist() == [0, 1, 2, 0, 0, 1]
    assert manifest["counts"]["tracks"] == sum(map(len, merged.tracks)) > 100
    assert manifest["counts"]["vertices"] == sum(map(len, merged.seeding_vertices)) > 0
    assert manifest["provenance"]["settings"]["devices"]["its-tracker"]["beam-type"] is None
    with pytest.warns(UserWarning, match="its-qc.root has only a part of its run"):
        assert read_run(runs / "farm/its-qc.root").entries("pt") == manifest["counts"]["tracks"]

    write_sample(runs / "run2", SimulationOptions(timeframes=1, events=5))
    (runs / "run1/ccdb/GLO/Config/GRPMagField/snapshot.root").touch()
    second = shell(runs, command.removesuffix(" bad.root missing.root"))

    assert second.returncode == 0, second.stdout
    assert manifest_of(runs)["tasks"][0] == manifest["tasks"][0]
    assert manifest_of(runs)["counts"]["files_skipped"] == 2
    assert o2flow.read_tracks(runs / "farm/o2trac_its.root").tf_counter.tolist() == [0, 1, 2, 0, 0]
    assert uproot.open(runs / "farm/o2_its_irframe.root")["o2sim"].num_entries == 5
    assert o2flow.read_tracks(runs / "farm").tf_counter.tolist() == [0, 1, 2, 0, 0]
    page = read_provenance(runs / "farm/its-qc.html")
    assert list(page["settings"]["merged"]) == manifest_of(runs)["merged"]["its-qc.html"]
    assert "cut" not in page
    assert len(list(runs.glob("farm/outdated/merged.*/its-qc.html"))) == 1
    assert len(list(runs.glob("farm/tasks/*"))) == 2
    assert len(list(runs.glob("farm/outdated/o2clus_its*/o2trac_its.root"))) == 1

    write_sample(runs / "other", SimulationOptions(events=1, bz=2))
    (runs / "other/ccdb" / FIELD).replace(runs / "run1/ccdb" / FIELD)
    third = shell(runs, command)

    assert third.returncode == 1
    assert "has results of other settings: the conditions object GLO/Config/GRPMagField has changed" in third.stdout
    assert manifest_of(runs)["ending"] == "finished"


def test_tasks_on_a_worker_with_two_gpus_get_one_each(runs, scheduler, monkeypatch):
    """The device only claims to need a GPU. It waits for the other task, so that both run at once."""
    (runs / "meeting").mkdir()
    (runs / "device.py").write_text(
        """if True:
        import os, time
        from pathlib import Path
        from o2flow.dpl import device, main, output_file

        @device(inputs="frames:ITS/CLUSTERSROF/0")
        def note_gpu(frames, gpu_device="cpu", meeting=Path("meeting"), note=output_file("gpu.txt")):
            note.write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            (meeting / str(os.getpid())).touch()
            while len(os.listdir(meeting)) < 2:
                time.sleep(0.01)

        main(note_gpu)"""
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    farm = f"o2flow-farm --scheduler {scheduler.scheduler_address} --merge --worker-timeout 1 run1 run2"
    pipe = f"{RECORDING.format('')} | python device.py --gpu-device cuda | {farm}"

    result = shell(runs, pipe)
    scheduler.scale(0)
    wait_for(lambda: not scheduler.scheduler.workers)
    without_workers = shell(runs, f"{pipe} run3")

    assert result.returncode == 0, result.stdout
    assert sorted(path.read_text() for path in runs.glob("farm/tasks/*/gpu.txt")) == ["5", "7"]
    assert "gpu.txt is not merged" in result.stdout
    assert not (runs / "farm/timeframes.o2tf").exists()
    with TimeframeFile(*runs.glob("farm/outdated/merged.*/timeframes.o2tf")) as merged:
        assert [merged.read(entry).timing.tf_counter for entry in range(len(merged))] == [0, 0, 1]
    assert without_workers.returncode == 1
    assert "no worker with the resource GPU for 1 s" in without_workers.stdout
    assert manifest_of(runs)["pending"] == [str(runs / "run3/o2clus_its.root")]


def test_ctfs_stay_with_their_task_and_a_full_stdout_does_not_end_the_farm(runs, scheduler):
    pipe = "o2flow-its-cluster-reader-workflow | o2flow-itsmft-entropy-encoder-workflow | o2flow-ctf-writer-workflow"

    result = shell(runs, f"{pipe} | o2flow-farm --scheduler {scheduler.scheduler_address} --merge run2 > /dev/full")

    assert result.returncode == 0, result.stdout
    manifest = manifest_of(runs)
    assert (manifest["counts"]["files_finished"], manifest["merged"]) == (1, {})
    ctfs = sorted(runs.glob("farm/tasks/*/o2_ctf_run*.root"))
    assert [path.name for path in ctfs] == list(manifest["tasks"][0]["outputs"])
    assert [uproot.open(path)["ctf"].num_entries for path in ctfs] == [1, 1]


def test_ctrl_c_keeps_the_finished_tasks_and_leaves_no_process(runs):
    farm = subprocess.Popen(
        ["bash", "-c", f"{RECORDING.format('--delay 100')} | o2flow-farm --workers 1 run1 run2 > log 2>&1"],
        cwd=runs,
        env=shell_environment(),
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    # Path.glob raises if a finished task's folder moves away under it.
    wait_for(lambda: all(glob.glob(f"farm/{each}", root_dir=runs) for each in ("tasks/*", ".running/*/*/.*.partial")))  # noqa: PTH207
    started = psutil.Process(farm.pid).children(recursive=True)

    os.killpg(farm.pid, signal.SIGINT)

    assert farm.wait(60) in (130, -signal.SIGINT)
    wait_for(lambda: all(map(is_gone, started)))
    manifest = manifest_of(runs)
    assert (manifest["ending"], len(manifest["tasks"]), len(manifest["pending"])) == ("interrupted", 1, 1)
    assert not manifest["failures"]
    assert sorted(path.name for path in (runs / "farm").iterdir()) == ["manifest.json", "tasks"]
    assert "Traceback" not in (runs / "log").read_text()


def test_a_python_built_for_an_old_c_library_runs_a_farm_and_its_workflows(runs):
    """conda-forge's is one. The task's vertices and AO2D.root, with its truth, are counted and merged."""
    (runs / "sitecustomize.py").write_text("import os\nvars(os).pop('memfd_create', None)\n")
    farm = f"{ITS} --condition-backend file://run1/ccdb | {VERTEXING} | o2flow-farm run1 --merge"

    result = shell(runs, f"export PYTHONPATH=$PWD; ! python -c 'from os import memfd_create' && {farm} --retries 0")

    assert result.returncode == 0, result.stdout
    counts, merged = (manifest_of(runs)[key] for key in ("counts", "merged"))
    assert set(merged) == {"o2trac_its.root", "o2_primary_vertex.root", "o2_secondary_vertex.root", "AO2D.root"}
    assert len(o2flow.read_aod(runs / "farm/AO2D.root", table="tracks")) == counts["tracks"] > 0
    assert len(o2flow.read_aod(runs / "farm")) == len(o2flow.read_vertices(runs / "farm").vertices[0])
    assert len(o2flow.read_aod(runs / "farm", table="mc_collisions")) == 5
    assert len(o2flow.read_aod(runs / "farm")) == counts["collisions"] > 0
