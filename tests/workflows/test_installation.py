"""Every executable's --help and --version, `o2flow` itself, and what the outputs say about their making."""

import json
from importlib.metadata import distribution
from pipes import shell, succeed

import pytest
from click.testing import CliRunner

import o2flow
from o2flow.compute.cpu import INSTRUCTIONS_VARIABLE
from o2flow.io.names import for_log
from o2flow.io.sidecars import is_sidecar
from o2flow.workflows import overview, sim, track_points

SCRIPTS = {script.name: script for script in distribution("o2flow").entry_points}


def output(command, *arguments, exit_code=0):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def provenance(path):
    return json.loads(output(overview.main, "provenance", path))


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_executable_explains_itself_and_each_option(name):
    command = SCRIPTS[name].load()
    options = [each for one in (command, *getattr(command, "commands", {}).values()) for each in one.params]

    assert command.help.split()[0] in output(command, "-h")
    assert output(command, "--version").endswith(f", version {distribution('o2flow').version}\n")
    assert not [each.name for each in options if each.param_type_name == "option" and not (each.hidden or each.help)]


def test_o2flow_alone_lists_them():
    assert set(SCRIPTS) <= set(output(overview.main).split())


def test_the_doctor_gives_a_verdict_on_each_back_end():
    lines = {line.split()[0]: line for line in output(overview.main, "doctor").splitlines() if line.startswith("  ")}

    assert "works: CPU" in lines["cpu"]
    assert all("works: " in lines[name] or "does not work: " in lines[name] for name in ("cuda", "hip"))


def test_the_doctor_fails_if_no_back_end_works(monkeypatch):
    monkeypatch.setenv(INSTRUCTIONS_VARIABLE, "mmx")  # a GPU's tracker needs the CPU's kernels too

    assert "cpu      does not work: O2FLOW_CPU_INSTRUCTIONS is 'mmx'" in output(overview.main, "doctor", exit_code=1)


def test_every_output_says_what_has_made_it(tmp_path):
    sample, out = tmp_path / "sample", tmp_path / "out"
    output(sim.main, "--output-dir", sample, "--events", 5, "--seed", 77, "--tpc-clusters", 1000)
    out.mkdir()
    succeed(
        out,
        """o2flow-its-cluster-reader-workflow --input-dir ../sample --environment TOKEN=secret |
        o2flow-its-reco-workflow --clusters-from-upstream --beam-type PbPb --condition-backend file://../sample/ccdb |
        o2flow-tpc-reco-workflow --input-type compressed-clusters --input-dir ../sample --output-type clusters |
        o2flow-tpc-reco-workflow --input-type pass-through --output-type compressed-clusters --outfile one.npz |
        o2flow-timeframe-writer-workflow | o2flow-its-qc-workflow --page none |
        o2flow-dpl-run --configKeyValues ITSVertexerParam.phiCut=0.01 --report r.json --resources-monitoring 1""",
    )

    for path in sample.rglob("*.*"):
        assert provenance(path)["settings"]["seed"] == 77
    records = {
        path.name: json.loads(path.read_text())["provenance"] if path.suffix == ".json" else provenance(path)
        for path in out.iterdir()
        if not is_sidecar(path.name)
    }
    record = records["o2trac_its.root"]
    assert list(records.values()) == [record] * 7
    assert record["o2flow"] == o2flow.__version__
    assert record["commands"][1] == "o2flow-its-reco-workflow"
    assert record["settings"]["devices"]["its-tracker"]["beam-type"] == "PbPb"
    assert record["settings"]["keys"] == {"ITSVertexerParam.phiCut": "0.01"}
    assert record["settings"]["conditions"]["ITS/Config/Geometry"] == f"file://{sample}/ccdb"
    assert "secret" not in json.dumps(record)


def test_a_table_has_its_record_beside_it(tmp_path):
    output(sim.main, "--output-dir", tmp_path, "--detector", "its3", "--events", 2)
    output(track_points.main, tmp_path / "points.csv", "--detector", "its3", "--bz", -4, "-o", tmp_path / "t.csv")
    (tmp_path / "other.csv").write_text("x,y,z")

    assert provenance(tmp_path / "points.csv")["settings"]["detector"]["name"] == "ITS3"
    assert provenance(tmp_path / "t.csv")["settings"]["bz"] == -4
    assert "no other.csv.provenance.json" in output(overview.main, "provenance", tmp_path / "other.csv", exit_code=1)


def test_no_url_of_a_list_keeps_its_secrets():
    assert for_log("https://a/x,https://me:pw@b/y?t=1,2,root://c/z?t=3") == "https://a/x,https://b/y,root://c/z"


def test_a_full_stdout_is_named_without_a_traceback(tmp_path):
    result = shell(tmp_path, "o2flow > /dev/full")

    assert (result.returncode, result.stdout) == (1, "Error: cannot write the output: No space left on device\n")
