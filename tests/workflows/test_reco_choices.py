"""What `o2flow reco` makes of what users type, as --print shows it. Nothing runs here."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from ctf_inputs import timeframe
from file_server import FileServer

from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.io.input_lists import Inputs
from o2flow.io.provenance import Provenance
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.ops.reco import choices, survey
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.workflows.overview import main

RECORDED, EARLY = (f"o2_ctf_run{run:08}_a.root" for run in (521_889, 521_888))
SQUASHING = "ITSClustererParam.maxBCDiffToMaskBias=-10;ITSClustererParam.maxBCDiffToSquashBias=10"
READER, CLUSTER_READER, ITS, TPC, QC = ("ctf-reader", "its-cluster-reader", "its-reco", "tpc-reco", "its-qc")
PV, SV, AOD = "primary-vertexing", "secondary-vertexing", "aod-producer"
CHAIN = [PV, SV, AOD, QC]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("reco")
    write_sample(root / "sim", SimulationOptions(events=1, digits=True, ctf=True, tpc_clusters=500))
    for name, run, detectors in (
        (f"data/{RECORDED}", 521_889, ("ITS", "TPC")),
        (f"early/{EARLY}", 521_888, ("ITS",)),
        ("renamed/tpc.root", 550_000, ("TPC",)),
    ):
        (root / name).parent.mkdir()
        timing, shares = timeframe(1, detectors)
        write_ctf(root / name, [CtfTimeframe(timing._replace(run_number=run), shares)])
    for folder, name in (("o2", "o2clus_its.root"), ("digits", "itsdigits.root")):
        (root / folder).mkdir()
        shutil.copy(root / "sim" / name, root / folder)
    shutil.copy(root / "sim/ccdb/GLO/Config/GRPMagField/snapshot.root", root / "o2/o2sim_grpMagField.root")
    (root / "native").mkdir()
    shutil.copy(root / "sim/tpc-true-clusters.root", root / "native/tpc-native-clusters.root")
    (root / "ccdb").mkdir()
    return root


@pytest.fixture(autouse=True)
def folder(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(choices, "count_visible_gpus", lambda _: 0)
    for name in ("DPL_CONDITION_BACKEND", "ALICEO2_CCDB_LOCALCACHE"):
        monkeypatch.delenv(name, raising=False)


class Printed:
    def __init__(self, capfd, words):
        with pytest.raises(SystemExit) as ending:
            main.main(["reco", "--print", *words], "o2flow")
        self.code, (self.text, self.remarks) = ending.value.code, capfd.readouterr()
        lines = (shlex.split(line.replace(" < /dev/null", "")) for line in self.text.split(" &&\n")[-1].split(" |\n"))
        self.commands = {
            words[0].removeprefix("o2flow-").removesuffix("-workflow"): words[1:] for words in lines if words
        }

    def shared(self, option):
        """Those of the whole pipe stand on its last command."""
        return self.values(list(self.commands)[-1], option)

    def values(self, command, option):
        words = self.commands[command]
        return [words[place + 1] for place, word in enumerate(words) if word == f"--{option}"]


@pytest.fixture
def reco(capfd):
    def printed(text, *words):
        result = Printed(capfd, [*shlex.split(text), *words])
        assert result.code == 0, result.remarks
        return result

    return printed


def test_a_recorded_run_gets_productions_clustering_and_an_earlier_one_does_not(reco):
    recorded, early = reco("data --write its-tracks"), reco("early")

    assert recorded.commands == {
        READER: ["--ctf-input", "data", "--onlyDet", "ITS", "--its-digits"],
        ITS: shlex.split("--digits-from-upstream --tracking-mode async --gpu-device cpu"),
        PV: shlex.split(
            "--disable-root-input --disable-root-output --gpu-device cpu --condition-backend file://ccdb "
            f"--configKeyValues {SQUASHING} --run"
        ),
    }
    assert "of run 521889" in recorded.remarks
    assert "they go to o2clus_its.root" in recorded.remarks
    for stored in (early, reco("data --clustering STORED"), reco("data early --clustering stored")):
        assert "--clusters-from-upstream" in stored.commands[ITS]
        assert "Squash" not in stored.text
    assert reco("early --clustering production").shared("configKeyValues") == [SQUASHING]


def test_the_header_and_not_the_name_tells_the_run(reco):
    Path(f"data/{RECORDED}").rename(EARLY)

    assert reco(EARLY).shared("configKeyValues") == [SQUASHING]


def test_the_users_keys_and_options_win_and_reach_every_device_that_has_them(reco):
    Path("keys.ini").write_text("[ITSClustererParam]\nmaxBCDiffToMaskBias=-20\n")
    keys = "ITSClustererParam.maxBCDiffToSquashBias=20"

    printed = reco(
        f"data --configFile keys.ini --configKeyValues {keys} --tracking-mode sync --max-tf 3 --resume -o out"
    )
    both = reco("sim --write its-tracks --write TPC-clusters --loop -1 --max-tf 2 --its-tracker '--severity debug'")

    assert printed.shared("configKeyValues") == [keys]
    assert printed.values(ITS, "tracking-mode") == ["sync"]
    assert printed.values(READER, "max-tf") == ["3"]
    assert printed.shared("checkpoint-dir") == ["out/o2flow-checkpoint"]
    assert [name for name, words in both.commands.items() if "--loop=-1" in words] == [CLUSTER_READER, TPC]
    assert both.commands[PV][-2:] == ["--its-tracker=--severity debug", "--run"]
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("words", "commands", "without_writer", "detectors"),
    [
        ("data --write all", [READER, ITS, TPC, *CHAIN], [], "ITS,TPC"),
        ("data --write its-tracks", [READER, ITS, PV], [PV], "ITS"),
        ("data --write vertices", [READER, ITS, PV, SV], [ITS], "ITS"),
        ("data --disable-root-output", [READER, ITS, TPC, PV, SV, AOD], [ITS, TPC, PV, SV, AOD], "ITS,TPC"),
        ("data --write none", [READER, ITS, TPC], [ITS, TPC], "ITS,TPC"),
        ("data --write qc", [READER, ITS, TPC, PV, SV, QC], [ITS, TPC, PV, SV], "ITS,TPC"),
        ("data --write aod", [READER, ITS, PV, SV, AOD], [ITS, PV, SV], "ITS"),
        ("data --write tpc-tracks", [READER, TPC], [], "TPC"),
        ("native --write all", [TPC, QC], [], None),
        ("data --write ' QC, tpc-clusters'", [READER, ITS, TPC, PV, SV, QC], [ITS, PV, SV], "ITS,TPC"),
        ("data --onlyDet tpc", [READER, TPC, QC], [], "TPC"),
        ("early --write ALL", [READER, ITS, *CHAIN], [], "ITS"),
        ("renamed", [READER, TPC, QC], [], "TPC"),
        ("sim", [CLUSTER_READER, ITS, TPC, *CHAIN], [ITS, TPC, PV, SV], None),
        ("sim --clustering production -o out", [ITS, TPC, *CHAIN], [ITS, TPC, PV, SV], None),
        ("sim/tpc-compclusters.root", [TPC, QC], [], None),
        ("digits", [ITS, *CHAIN], [ITS, PV, SV], None),
        ("o2 o2/o2clus_its.root --write all", [CLUSTER_READER, ITS, *CHAIN], [], None),
    ],
)
def test_the_input_and_the_words_of_write_choose_the_commands(reco, words, commands, without_writer, detectors):
    printed = reco(words)

    assert list(printed.commands) == commands
    assert [name for name, words in printed.commands.items() if "--disable-root-output" in words] == without_writer
    assert not detectors or printed.values(READER, "onlyDet") == [detectors]


def test_the_tracker_decodes_for_the_writer_of_clusters_and_needs_no_more_than_a_field(reco, capfd):
    shutil.copy("o2/o2sim_grpMagField.root", "native")
    both, alone = reco("data --write tpc-tracks,tpc-clusters"), reco("native --write tpc-tracks --condition-backend no")

    assert re.findall(r"--input-type (\S+) --output-type (\S+)", both.text) == [
        ("compressed-clusters-ctf", "tracks"),
        ("pass-through", "clusters"),
    ]
    assert "Conditions  the field from native/o2sim_grpMagField.root" in alone.remarks
    assert "the field from o2/" in reco("o2/o2sim_grpMagField.root sim/o2clus_its.root").remarks
    shutil.copy("o2/o2sim_grpMagField.root", "data")
    assert "does not hold for early" in Printed(capfd, ["data", f"early/{EARLY}", "--clustering", "stored"]).remarks
    assert "the QC lacks the TPC" in reco("sim --workers 2").remarks


def test_conditions_come_from_the_option_the_variable_or_beside_the_input_and_a_folder_has_its_field(reco, monkeypatch):
    field = "file://o2/o2sim_grpMagField.root=GLO/Config/GRPMagField"
    own_field = "file://sim/ccdb=GLO/Config/GRPMagField"

    assert reco("sim").shared("condition-backend") == ["file://sim/ccdb"]
    assert reco("o2 --condition-backend sim/ccdb").shared("condition-backend") == ["file://sim/ccdb"]
    for words in ("o2", "o2/o2clus_its.root", "'o2/*.root'"):
        assert reco(words).shared("condition-remap") == [field]
    assert reco(f"o2 --condition-remap {own_field}").shared("condition-remap") == [own_field]
    monkeypatch.setenv("DPL_CONDITION_BACKEND", "http://me:secret@127.0.0.1:1")
    printed = reco("sim")
    assert printed.shared("condition-backend") == ["http://127.0.0.1:1"]
    assert "secret" not in printed.remarks


def test_clusters_that_an_earlier_run_has_made_are_not_taken_for_the_input(reco):
    made_here = Provenance(("o2flow-its-reco-workflow",), {"devices": {"its-clusterer": {}}})
    for folder in ("digits", "data"):
        ClusterWriter(Path(folder, "o2clus_its.root"), provenance=made_here).close()

    assert reco("digits -o digits").values(ITS, "its-digit-infile") == ["digits/itsdigits.root"]
    assert reco("data -o data").values(READER, "ctf-input") == ["data"]
    stored = reco("data -o data --clustering stored --write its-tracks")
    assert "Warning: data/o2clus_its.root is from an earlier run" in stored.remarks
    assert "Warning" not in reco("data/o2clus_its.root -o data --write its-tracks").remarks


@pytest.mark.parametrize("name", ["a b", "it's", '"$(x)"', "a,b", "-o", "none", "é*", "a\tb"])
def test_any_name_stays_one_word(reco, name):
    shutil.copytree("data", name)
    shutil.copy(f"{name}/{RECORDED}", second := f"{name}/second.root")

    printed = reco(f"--output-dir={shlex.quote(name)} --", f"{name}/{RECORDED}", second)

    words = [word.removeprefix("--ctf-input=") for word in printed.commands[READER] if word != "--ctf-input"]
    assert Inputs(words[:1], "").names == [f"{name}/{RECORDED}", second]
    assert {name, f"./{name}", f"--output-dir={name}"} & {*printed.commands[AOD]} - {"none"}


def test_of_a_long_list_one_file_of_each_run_is_opened(reco, monkeypatch):
    names = [f"data/o2_ctf_run{521_889 + number % 2:08}_{number}.root" for number in range(200)]
    for name in names:
        shutil.copy(f"data/{RECORDED}", name)
    Path(names[0]).write_bytes(b"root\0")
    Path("list").write_text("\n".join(names))
    opened, contents_of = [], survey.contents_of
    monkeypatch.setattr(survey, "contents_of", lambda name: opened.append(name) or contents_of(name))

    assert "200 CTF files" in reco("list --skip-damaged-tf").remarks
    assert opened == [names[0], names[2], names[1]]


def test_a_url_is_asked_and_a_file_to_copy_goes_by_its_name(reco, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer(Path("renamed").absolute()) as server:
        assert list(reco(f"{server.url}/tpc.root").commands) == [READER, TPC, QC]
    assert "--its-digits" in reco(f"alien:///{RECORDED} --copy-cmd 'cp ?src ?dst'").commands[READER]


def test_timeframes_that_lack_a_detector_are_allowed_and_announced(reco):
    printed = reco("data renamed")

    assert "--allow-missing-detectors" in printed.commands[READER]
    assert "Warning: Some timeframes lack the ITS" in printed.remarks


@pytest.mark.parametrize(
    ("gpus", "has_cupy", "asked", "chosen", "remark"),
    [
        ({"cuda": 2}, True, "auto", "cuda", "cuda, since this machine has 2 NVIDIA GPUs"),
        ({"hip": 1}, True, "auto", "hip", "hip, since this machine has 1 AMD GPU"),
        ({"cuda": 1}, False, "auto", "cpu", "Warning: This machine has 1 NVIDIA GPU, but CuPy is not installed"),
        ({}, True, "AUTO", "cpu", "the CPU, since this machine shows no GPU"),
        ({}, False, "CUDA", "cuda", "NVIDIA GPUs, as --gpu-device asks"),
        ({"cuda": 1}, True, "1", "cpu", "the CPU, as --gpu-device asks"),
    ],
)
def test_the_back_end_is_named_with_its_reason(reco, monkeypatch, gpus, has_cupy, asked, chosen, remark):
    monkeypatch.setattr(choices, "count_visible_gpus", lambda platform: gpus.get(platform, 0))
    monkeypatch.setattr(choices, "find_spec", lambda _: has_cupy)

    printed = reco(f"data --write none --gpu-device {asked}")

    assert printed.values(ITS, "gpu-device") == printed.values(TPC, "gpu-device") == [chosen]
    assert remark in printed.remarks


def test_an_option_of_the_farm_ends_the_pipe_in_the_farm(reco):
    shutil.copytree("o2", "o2-again")

    printed, unmerged = reco("data --cluster slurm --queue gpu -o out"), reco("o2 o2-again --no-merge")

    assert printed.commands["farm"] == shlex.split("--output-dir out --cluster slurm --queue gpu --merge data")
    assert not {"--ctf-input", "--output-dir", "--run"} & {
        word for name in (READER, ITS, *CHAIN) for word in printed.commands[name]
    }
    assert "auto sees only this machine" in printed.remarks
    assert unmerged.commands["farm"] == ["--output-dir", "farm", "o2/o2clus_its.root", "o2-again/o2clus_its.root"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("data --write matches,qc,TPC-tracks", "--write matches is not supported"),
        ("data --write its_tracks", "Did you mean its-tracks?"),
        ("data --write ''", "--write takes a comma list"),
        ("data --write none,qc", "--write none goes with no other word"),
        ("early --write tpc-clusters", "--write tpc-clusters needs the TPC, but the CTFs have ITS"),
        ("renamed --write aod", "--write aod needs the ITS, but the CTFs have TPC"),
        ("data --write aod --onlyDet TPC", "and --onlyDet is TPC"),
        ("native --write tpc-clusters", "needs the compressed clusters, but the input has decoded TPC clusters"),
        ("native --condition-backend absent", "TPC tracking needs conditions, and there is no folder absent"),
        ("data early", "production clusters run 521889 anew, but not run 521888"),
        ("alien:///x.root --copy-cmd 'cp ?src ?dst'", "give --clustering stored or production"),
        ("o2 --clustering production", "needs CTFs or digits"),
        ("digits --clustering stored", "the input has only digits"),
        ("renamed --clustering stored", "--clustering has no effect"),
        (
            "sim --clustering production -o sim --write its-tracks",
            "cannot write sim/o2clus_its.root: it belongs to the input sim",
        ),
        ("data o2", "cannot read both CTFs (data) and ITS clusters (o2/o2clus_its.root)"),
        ("digits o2", "cannot read both ITS clusters"),
        ("sim o2 --workers 2", "do not all have the same kinds of file"),
        ("o2 sim/o2clus_its.root", "Run them one by one, or as tasks with --workers N"),
        ("o2 sim/o2clus_its.root --workers 2", "one run has one field"),
        ("o2/o2clus_its.root native/tpc-native-clusters.root", "does not hold for native: run them one by one, or"),
        ("sim --write all --workers 2", "a farm reads one kind of file"),
        ("ccdb", "ccdb has no CTF, and none of o2clus_its.root"),
        ("data sim/ccdb/ITS/Config/Geometry/snapshot.root", "snapshot.root is no CTF"),
        ("data -o sim/truth.npz", "cannot write into sim/truth.npz: it is no folder"),
        ("absent.root", "cannot read absent.root: No such file"),
        ("'absent*'", "cannot read absent*: No such file"),
        ("''", "the input names no file"),
        ("sim/ccdb/ITS/Config/Geometry/snapshot.root", "is no CTF, and has no clusters or digits"),
        ("data --condition-backend absent", "ITS tracking needs conditions, and there is no folder absent"),
        ("sim --skip-damaged-tf", "--skip-damaged-tf has no effect here"),
        ("sim --configKeyValues ITSCATrackerParam.nThread=2", "Did you mean ITSCATrackerParam.nThreads?"),
        ("sim --its-trackr '--severity debug'", "Did you mean --its-tracker?"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(capfd, words, cause):
    printed = Printed(capfd, shlex.split(words))

    assert (printed.code, printed.text) == (1, "")
    assert printed.remarks.startswith("Error: ")
    assert cause in printed.remarks
