"""What a farm must not hide or lose: warnings, drops, broken workers, stale files and changes on a server."""

import shutil
from pipes import shell

import pytest
from ccdb_server import CcdbServer
from farms import cluster, manifest_of

from o2flow.simulation.sample import SimulationOptions, write_sample

DEVICE = """if True:
    import os
    from pathlib import Path
    from o2flow.dpl import device, log, main

    def use_gpu(moment, breaks):
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "5" and moment == breaks:
            with open("{tries}", "a") as file:
                file.write("x")
            raise RuntimeError("the GPU has fallen off the bus")

    @device(inputs="frames:ITS/CLUSTERSROF/0{condition}")
    class Job:
        def __init__(self, gpu_device="cpu", breaks=""):
            use_gpu("early", breaks)
            self.breaks = breaks

        def process(self, frames, timing, factor=None):
            use_gpu("late", self.breaks)
            log.warning("Timeframe %d: layer 3 is off", timing.tf_counter)

    main(Job)"""
READER = "o2flow-its-cluster-reader-workflow"


@pytest.fixture
def work(tmp_path):
    write_sample(tmp_path / "run", SimulationOptions(timeframes=2, events=2))
    (tmp_path / "device.py").write_text(DEVICE.format(tries=tmp_path / "tries", condition=""))
    return tmp_path


def files(work, count):
    return " ".join(str(shutil.copy2(work / "run/o2clus_its.root", work / f"{number}.root")) for number in range(count))


def test_warnings_reach_the_console_and_the_manifest_and_a_stale_merged_file_goes(work):
    with cluster() as workers:
        farm = f"o2flow-farm --scheduler {workers.scheduler_address}"
        pipe = f"{READER} -q | python device.py | o2flow-timeframe-writer-workflow | {farm}"
        first = shell(work, f"{pipe} --merge {files(work, 1)}")
        assert manifest_of(work)["merged"].keys() == {"timeframes.o2tf"}
        (merged := work / "farm/timeframes.o2tf").chmod(0o400)
        assert "timeframes.o2tf: it is read-only" in shell(work, f"{pipe} {files(work, 2)}").stdout
        merged.chmod(0o600)
        second = shell(work, f"{pipe} {files(work, 2)}")
        assert (second.returncode, manifest_of(work)["merged"], merged.exists()) == (0, {}, False)
        merged.write_text("mine")
        third = shell(work, f"{pipe} --merge {files(work, 3)}")
        assert (third.returncode, merged.read_text()) == (1, "mine")
        merged.unlink()
        shell(work, f"{pipe} --merge {files(work, 2)}")

    assert f"[WARN] {work}/0.root: job: layer 3 is off (2 times)" in first.stdout
    assert "[WARN] 2 task(s) have warned like this: job: layer 3 is off" in second.stdout
    assert manifest_of(work)["warnings"] == [{"text": "job: layer 3 is off (2 times)", "tasks": 2}]
    assert manifest_of(work)["tasks"][0]["warnings"] == ["job: layer 3 is off (2 times)"]
    assert len(list(work.glob("farm/outdated/merged.*/timeframes.o2tf*"))) == 2
    assert merged.stat().st_mode & 0o777 == 0o600
    assert "o2flow has not written it" in third.stdout


def test_a_rerun_notices_a_new_upload_and_nothing_keeps_the_password(work, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    condition = ";factor:TOY/FACTOR?lifetime=condition&ccdb-path=TOY/Factor"
    (work / "device.py").write_text(DEVICE.format(tries="", condition=condition))
    (work / "bad.root").write_text("no ROOT file")
    with CcdbServer() as server, cluster() as workers:
        server.upload("TOY/Factor", b"2")
        pipe = (
            f"{READER} --configKeyValues HBFUtils.startTime=1000 | "
            f"python device.py --condition-backend {server.url.replace('//', '//me:s3cret@')} | "
            f"o2flow-farm --scheduler {workers.scheduler_address} --retries 0 {files(work, 1)}"
        )
        runs = [shell(work, f"{pipe} bad.root")]
        kept = b"".join(path.read_bytes() for path in work.glob("farm/**/*") if path.is_file())
        runs.append(shell(work, pipe.replace("s3cret", "renewed")))
        server.upload("TOY/Factor", b"5")
        runs.append(shell(work, pipe))

    assert [run.returncode for run in runs] == [1, 0, 1]
    assert "the conditions object TOY/Factor at 1000 has changed" in runs[2].stdout
    assert server.url.encode() in kept
    assert b"s3cret" not in kept + "".join(run.stdout for run in runs).encode()


@pytest.mark.parametrize("moment", ["early", "late"])
def test_a_worker_with_a_broken_gpu_stops_taking_tasks_and_costs_no_file(work, moment):
    with cluster(n_workers=0, processes=True, threads_per_worker=1, resources={"GPU": 1}) as workers:
        for gpu in "57":
            options = workers.new_spec["options"] | {"env": {"CUDA_VISIBLE_DEVICES": gpu}}
            workers.worker_spec[gpu] = workers.new_spec | {"options": options}
        workers.sync(workers._correct_state)
        workers.wait_for_workers(2)
        farm = f"o2flow-farm --scheduler {workers.scheduler_address} --retries {int(moment == 'late')}"
        run = shell(work, f"{READER} | python device.py --gpu-device cuda --breaks {moment} | {farm} {files(work, 8)}")

    assert (run.returncode, manifest_of(work)["counts"]["files_finished"]) == (0, 8), run.stdout
    (broken,) = manifest_of(work)["broken_workers"]
    assert "fallen off the bus" in broken["cause"]
    assert "fails whatever the file, and gets no more tasks" in run.stdout
    assert moment == "late" or len((work / "tries").read_text()) <= 4


@pytest.mark.parametrize(("gpus", "finished"), [(2, 4), (1, 0)])
def test_a_workers_other_gpu_goes_on_and_without_one_the_farm_stops(work, monkeypatch, gpus, finished):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7" if gpus == 2 else "5")
    with cluster(threads_per_worker=gpus, resources={"GPU": gpus}) as workers:
        farm = f"o2flow-farm --scheduler {workers.scheduler_address} --retries 0 {files(work, 4)}"
        run = shell(work, f"{READER} | python device.py --gpu-device cuda --breaks early | {farm}")

    manifest = manifest_of(work)
    assert (manifest["counts"]["files_finished"], manifest["failures"]) == (finished, []), run.stdout
    assert (run.returncode, "no worker can run the workflow" in run.stdout) == (not finished, not finished)
    (broken,) = manifest["broken_workers"]
    assert "fallen off the bus" in (work / "farm" / broken["log"]).read_text()
