"""What the farm settles before a worker starts."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from dask_jobqueue.htcondor import HTCondorJob
from dask_jobqueue.slurm import SLURMJob

from o2flow.devices.barrel.vertexing_specs import AOD_PRODUCER_WITHOUT_V0S, AOD_WRITER, PRIMARY_VERTEXER
from o2flow.devices.ctf.specs import DECODERS, ctf_reader
from o2flow.devices.ctf.writer_specs import ctf_writer
from o2flow.devices.its.specs import CLUSTER_READER, TRACK_WRITER, TRACKER
from o2flow.devices.qc.specs import QC
from o2flow.devices.tpc.specs import CLUSTER_WRITER, COMPRESSED_READER, DECODER
from o2flow.errors import UserError
from o2flow.framework.declaring.stage import make_stage
from o2flow.framework.declaring.workflow import Workflow
from o2flow.ops.farm.attempt import Attempt, Place
from o2flow.ops.farm.batch import job_arguments
from o2flow.ops.farm.inputs import list_inputs
from o2flow.ops.farm.options import ClusterOptions
from o2flow.ops.farm.output_directory import OutputDirectory
from o2flow.ops.farm.template import Template
from o2flow.workflows import farm

ITS = (CLUSTER_READER, TRACKER, TRACK_WRITER)
CTF = (ctf_reader("ITS"), DECODERS["ITS"], TRACKER, TRACK_WRITER)
TPC = (COMPRESSED_READER, DECODER, CLUSTER_WRITER)
TO_AOD = (*ITS, PRIMARY_VERTEXER, AOD_PRODUCER_WITHOUT_V0S, AOD_WRITER)
TO_CTF = (ctf_reader("ITS"), ctf_writer("ITS"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def template(devices=ITS, **given):
    options = {name.replace("_", "-"): value for name, value in given.items()}
    return Template(Workflow(devices, (make_stage("test", options, devices, (), ()),)))


@pytest.mark.parametrize(
    ("devices", "given", "cause"),
    [
        ((), {}, "there is no workflow"),
        ((*ITS, *TPC), {}, "it has its-cluster-reader and tpc-compressed-cluster-reader"),
        (ITS, {"resume": True}, "--resume does not go with o2flow-farm"),
        (ITS, {"report": "r.json"}, "--report does not go"),
        (ITS, {"completion_policy": "wait"}, "must end by itself"),
        (ITS, {"loop": -1}, "must end by itself"),
        (ITS, {"input_dir": "run"}, "name the files as arguments"),
        (ITS, {"output_dir": "/data"}, "give --output-dir to o2flow-farm"),
        (TO_AOD, {"aod_writer_resdir": "/data"}, "give --output-dir to o2flow-farm"),
        ((*ITS, QC), {"verdict": "/data/verdict.json"}, "a name without a directory"),
        (ITS, {"outfile": "../tracks.root"}, "a name without a directory"),
        (ITS, {"outfile": "task.json"}, "none of workflow.log"),
        (CTF, {"max_cached_files": 5}, "one file at a time"),
        (TPC, {"trigger_outfile": "../t.root"}, "a name without a directory"),
        (TO_CTF, {"output_dir_alt": "/data"}, "--output-dir-alt does not go"),
        (TO_CTF, {"meta_output_dir": "meta"}, "--meta-output-dir does not go"),
    ],
)
def test_a_workflow_that_cannot_be_a_task_is_refused(devices, given, cause):
    with pytest.raises(UserError, match=cause):
        template(devices, **given)


def test_a_dictionarys_file_is_found_from_a_tasks_folder(tmp_path):
    (tmp_path / "ccdb").mkdir()
    plans = [template(CTF, ctf_dict=value).plan_for(["file"]) for value in ("ccdb", "none", "counts.root")]

    values = [plan.configuration.device_options["its-entropy-decoder"]["ctf-dict"] for plan in plans]
    assert values == ["ccdb", "none", str(tmp_path / "counts.root")]


def test_mc_tables_need_truth_beside_every_file(tmp_path, caplog):
    files = [str(tmp_path / folder / "o2clus_its.root") for folder in ("one", "two", "bare")]
    for folder in "one", "two":
        Path(folder).mkdir()
        Path(folder, "truth.npz").touch()
    with_aod, without = template(TO_AOD), template()

    without.look_for_truth(files[:2])
    with_aod.look_for_truth(files[:2])
    assert (with_aod.uses_truth, without.uses_truth, caplog.text) == (True, False, "")
    with_aod.look_for_truth(files)
    assert not with_aod.uses_truth
    assert f"no MC tables, since {files[2]} has no truth beside it" in caplog.text


def test_a_gpu_is_a_resource_however_it_is_asked_for():
    assert template().gpu_platform is None
    assert template(gpu_device="2").gpu_platform == "cuda"
    assert template(TPC, configKeyValues="GPU_global.deviceType=HIP").gpu_platform == "hip"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--queue main", "--queue has no effect with --cluster local"),
        ("--scheduler tcp://127.0.0.1:1 --workers 2", "--workers has no effect with --scheduler"),
        ("--scheduler tcp://127.0.0.1:1 --cluster slurm", "conflicts"),
        ("--cluster htcondor --walltime 1:00", "no effect with --cluster htcondor"),
        ("--cluster slurm --queue 'a\nrm x'", "--queue takes letters"),
        ("--cluster slurm --job-directive '-N 1\nrm x'", "takes one line"),
    ],
)
def test_options_without_effect_or_with_a_second_line_are_refused(arguments, cause):
    result = CliRunner().invoke(farm.main, shlex.split(arguments))

    assert result.exit_code == 1
    assert cause in result.output


def test_without_its_extra_the_farm_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    assert "pip install 'o2flow[farm]'" in CliRunner().invoke(farm.main, ["a.root"]).output


@pytest.mark.parametrize(
    ("kind", "job", "lines"),
    [
        ("slurm", SLURMJob, ["#SBATCH --gres=gpu:1", "#SBATCH --cpus-per-task=6", "#SBATCH --mem=2G"]),
        ("htcondor", HTCondorJob, ["request_gpus = 1", "RequestCpus = 6"]),
    ],
)
def test_a_job_asks_for_a_gpu_and_offers_it_to_one_task(kind, job, lines):
    def script(needs_gpu):
        arguments = job_arguments(ClusterOptions(kind, cores=6, memory="2G"), needs_gpu)
        del arguments["security"], arguments["shared_temp_directory"]
        return job("tls://127.0.0.1:1", **arguments).job_script()

    assert set(lines) <= set(script(True).splitlines())
    assert "--nthreads 1" in script(True)
    assert "--resources GPU=1" in script(True)
    assert "gpu" not in script(False).lower()


def test_the_files_come_from_the_reader_or_the_farm_and_keep_no_secret():
    urls = ["https://me:secret@host/get?file=1", "https://host/get?file=2"]

    files = list_inputs(template(CTF, ctf_input=",".join(urls)), [], None)

    assert [file.name for file in files] == urls
    assert list(map(str, files)) == ["https://host/get"] * 2
    assert "secret" not in str(template(CTF, ctf_input=urls[0]).provenance)
    with pytest.raises(UserError, match="either as arguments of o2flow-farm or with --ctf-input"):
        list_inputs(template(CTF, ctf_input="a.root"), ["b.root"], None)
    with pytest.raises(UserError, match="its-cluster-reader reads no URL"):
        list_inputs(template(), urls, None)


@pytest.fixture
def directory(monkeypatch):
    """With a finished task of a.root and b.root. One process cannot lock a directory twice."""
    monkeypatch.setattr(
        "o2flow.ops.farm.output_directory.claim_directory", lambda path: path.mkdir(exist_ok=True) or True
    )
    for name in "abc":
        Path(f"{name}.root").write_text(name)
    directory, files = OutputDirectory(Path("out"), template().provenance), listed("ab")
    (folder := directory.attempts_folder(files) / "first").mkdir()
    (folder / "tracks.root").write_text("12345")
    directory.publish(
        files, Attempt(str(folder), Place("node", "worker"), 1.5, [1, 1], {"tracks.root": 5}, {}, (), (), [])
    )
    return directory


def listed(letters):
    return list_inputs(template(), [f"{letter}.root" for letter in letters], None)


def unchanged(usages):
    return None


def only(pattern):
    (path,) = Path("out").glob(pattern)
    return path


@pytest.mark.parametrize(
    ("change", "letters", "finished", "left"),
    [
        (lambda: None, "cba", 1, 1),
        (lambda: Path("a.root").unlink(), "ab", 1, 1),
        (lambda: None, "c", 0, 1),
        (lambda: None, "ac", 0, 0),
        (lambda: Path("b.root").write_text("longer"), "ab", 0, 0),
        (lambda: Path("b.root").write_text(""), "ab", 0, 0),
        (lambda: only("tasks/*/tracks.root").write_text("cut"), "ab", 0, 0),
        (lambda: only("tasks/*/tracks.root").unlink(), "ab", 0, 0),
        (lambda: only("tasks/*/task.json").write_text("{"), "ab", 0, 0),
        (
            lambda: (record := only("tasks/*/task.json")).write_text(record.read_text().replace("1.5", "1.4")),
            "ab",
            0,
            0,
        ),
    ],
)
def test_a_task_is_skipped_only_while_it_holds_and_is_never_deleted(directory, change, letters, finished, left):
    change()

    assert len(directory.finished_tasks(listed(letters), unchanged)) == finished
    assert len(list(Path("out").glob("tasks/*"))) == left
    assert len(list(Path("out").glob("outdated/*/task.json"))) == 1 - left


def test_other_settings_are_refused_unless_they_change_no_result(directory):
    def reopened(**given):
        return OutputDirectory(Path("out"), template(**given).provenance).finished_tasks(listed("ab"), unchanged)

    assert reopened(delay=1.0, pipeline="its-tracker:2", gpu_device="cuda")
    with pytest.raises(UserError, match="its-tracker's --beam-type was None, and is now PbPb"):
        reopened(beam_type="PbPb")
    with pytest.raises(UserError, match=r"ITSVertexerParam\.phiCut was None"):
        reopened(configKeyValues="ITSVertexerParam.phiCut=0.01")


def test_tasks_of_another_release_are_refused_and_stay(directory, monkeypatch):
    monkeypatch.setattr("o2flow.ops.farm.output_directory.__version__", "99.0")
    with pytest.raises(UserError, match=r"o2flow's version was \S+, and is now 99\.0"):
        directory.finished_tasks(listed("ab"), unchanged)
    shutil.copy(Path(__file__).parents[2] / "formats/release-0.2.0/task.json", only("tasks/*/task.json"))
    with pytest.raises(UserError, match=r"o2flow's version was 0\.2\.0, which has kept no record of its conditions"):
        directory.finished_tasks(listed("ab"), unchanged)

    assert only("tasks/*/tracks.root").exists()


def test_an_input_inside_the_output_directory_is_refused(directory):
    Path("link.root").symlink_to(only("tasks/*/tracks.root"))

    with pytest.raises(UserError, match=r"link\.root is an input, and lies in the output directory"):
        directory.check_inputs(listed(["link"]))


def test_a_directory_of_others_or_of_a_later_release_is_left_alone(directory):
    record = only("tasks/*/task.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 3}))
    Path("mine/failed").mkdir(parents=True)

    with pytest.raises(UserError, match="has version 3"):
        directory.finished_tasks(listed("ab"), unchanged)
    with pytest.raises(UserError, match="no farm has written it"):
        OutputDirectory(Path("mine"), template().provenance)


def test_one_farm_at_a_time_uses_a_directory():
    OutputDirectory(Path("out"), template().provenance)

    with pytest.raises(UserError, match="another farm is using out"):
        OutputDirectory(Path("out"), template().provenance)
