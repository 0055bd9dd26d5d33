"""`o2flow reco` as users run it: on a terminal, into a file, and on a farm."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pipes import shell, shell_environment

import pytest
import uproot

from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.errors import UserError
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.messages.headers import Timing
from o2flow.ops.reco.log_file import LOG_FILE, LogFile
from o2flow.simulation.sample import SimulationOptions, write_sample

DATA, TRACKS = "it's a, $run", "--write its-tracks"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two CTFs of a recorded run, with their conditions and field beside them."""
    root = tmp_path_factory.mktemp("reco")
    write_sample(root / "sim", SimulationOptions(timeframes=2, events=3, digits=True))
    write_sample(root / "weak", SimulationOptions(events=1, bz=-4.9))
    (root / DATA).mkdir()
    (root / DATA / "ccdb").symlink_to(root / "sim/ccdb")
    (root / DATA / "o2sim_grpMagField.root").symlink_to(root / "weak/ccdb/GLO/Config/GRPMagField/snapshot.root")
    with ClusterFile(root / "sim/o2clus_its.root") as file:
        for entry in range(2):
            clusters = file.read(entry)
            timing = Timing(entry, int(clusters.frames["orbit"][0]), 550_000)
            path = root / DATA / f"o2_ctf_run00550000_{entry}.root"
            write_ctf(path, [CtfTimeframe(timing, [encode_its(Codec(), clusters)])])
    return root


def branches(path):
    with uproot.open(path) as file:
        return {name: values.tolist() for name, values in zip(file["o2sim"].keys(), file["o2sim"].arrays(how=tuple))}  # noqa: B905


def on_terminal(folder, words, at_bar=lambda _: None):
    """The exit code, and all that was written."""
    ours, theirs = pty.openpty()
    command = ["o2flow", "reco", *words]
    process = subprocess.Popen(command, cwd=folder, env=shell_environment(), stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    text, has_called = b"", False
    try:
        with suppress(OSError):  # the end of a terminal
            while True:
                text += os.read(ours, 4096)
                if re.search(rb"of 10,000 timeframes, .* left", text) and not has_called:
                    has_called = True
                    at_bar(process)
    finally:
        os.close(ours)
        process.kill()
    return process.wait(), text.decode()


def as_seen(text):
    """The lines that stay on the screen."""
    lines = []
    for line in text.split("\r\n"):
        lines.append("")
        for part in line.split("\r"):
            lines[-1] = part + lines[-1][len(part) :]
    return "\n".join(map(str.rstrip, lines))


@pytest.fixture(scope="module")
def plain_run(folder):
    inputs = f"{shlex.quote(DATA)}/*run*.root {shlex.quote(DATA)}"
    result = shell(folder, f"o2flow reco {inputs} {TRACKS} -o new/out --report report")
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_off_a_terminal_it_says_what_it_has_chosen_and_made_and_keeps_o2s_lines_in_the_log(folder, plain_run):
    tracks, clusters = (branches(folder / "new/out" / name) for name in ("o2trac_its.root", "o2clus_its.root"))
    report, log = json.loads((folder / "report").read_text()), (folder / "new/out" / LOG_FILE).read_text()
    counts = {"ITS clusters": sum(clusters["nITSClusterComp"]), "ITS tracks": sum(tracks["nITSTrack"])}
    counts["collisions"] = sum(tracks["nPrimaryVertex"])

    assert tracks["solenoidBz"] == pytest.approx([-4.9] * 2)
    assert counts["ITS tracks"] > 10
    assert counts.items() <= report["counts"].items()
    assert [done for _, done in report["progress"]] == [1, 2]
    for expected in (
        "Input       the ITS in 2 CTF files of run 550000\n",
        "Timeframes  2 read, 2 done, 0 dropped\n",
        *(f"{number:,} {name}" for name, number in counts.items()),
        "Beams       pp, from the conditions",
        "\nRate  ",
        f"\nPace        {report['pace']['device']} set the pace",
        " new/out/o2trac_its.root (",
        "is named again, and is read once",
    ):
        assert expected in plain_run
    assert plain_run.endswith(f"\nLog         new/out/{LOG_FILE}\n")
    assert not re.search(r"\[INFO\]|\r|\x1b", plain_run)
    assert "ITSTracker runs in async mode" in log
    assert log.endswith("[INFO] Timeframes: 2 read, 2 written, 0 dropped\n")


def test_the_printed_pipe_and_the_farm_give_the_same_bits(folder, plain_run):
    printed = shell(folder, f"o2flow reco {shlex.quote(DATA)} {TRACKS} -o 'by pipe' --print | bash")
    farmed = shell(folder, f"o2flow reco {shlex.quote(DATA)} {TRACKS} -o by-farm --files-per-task 2")

    assert printed.returncode == farmed.returncode == 0, printed.stdout + farmed.stdout
    for name in ("o2trac_its.root", "o2clus_its.root"):
        expected = branches(folder / "new/out" / name)
        assert branches(folder / "by pipe" / name) == branches(folder / "by-farm" / name) == expected
        assert f" by-farm/{name} (" in farmed.stdout
    assert "[INFO]" not in farmed.stdout
    assert "Files: 2 finished" in (folder / "by-farm" / LOG_FILE).read_text()


def test_the_files_of_both_detectors_count_each_timeframe_once_and_the_default_page_has_both(tmp_path):
    write_sample(tmp_path, SimulationOptions(timeframes=2, events=8, tpc=True))

    apart, joined = shell(tmp_path, "o2flow reco . --write none").stdout, shell(tmp_path, "o2flow reco .").stdout

    for screen in (apart, joined):
        assert "Timeframes  2 read, 2 done, 0 dropped" in screen
        assert re.search(r"[1-9]\S* ITS tracks", screen) and re.search(r"[1-9]\S* TPC tracks", screen)
    assert "dE/dx" in (tmp_path / "its-qc.html").read_text() and not (tmp_path / "tpctracks.root").exists()


def test_on_a_terminal_a_bar_shows_the_time_left_and_ctrl_c_leaves_a_summary(folder):
    words = ["sim", "-o", "cut", "--loop", "4999", "--delay", "0.01"]

    code, text = on_terminal(folder, words, lambda process: process.send_signal(signal.SIGINT))

    assert code == 128 + signal.SIGINT
    assert re.search(r"\r\S{16} +\d+%  \d+ of 10,000 timeframes, [\d.,]+/s, [\d:]+ left", text)
    seen = as_seen(text)
    assert "%" not in seen.partition("Cut short")[0]
    assert re.search(r"Cut short   after .* SIGINT has ended it\nTimeframes  (\d+) read, \1 done", seen)
    assert all(f" cut/{name} (" in seen for name in ("AO2D.root", "its-qc.html", "its-qc.root"))
    (verdict,) = re.findall("ITS QC verdict: (.*)", (folder / "cut" / LOG_FILE).read_text())
    assert f"\nQuality     {verdict}\n" in seen
    assert not (folder / "cut/o2trac_its.root").exists()


def test_a_failure_shows_its_cause_once_and_last_and_keeps_the_older_file(folder):
    (folder / "kept").mkdir()
    (folder / "kept/o2trac_its.root").write_text("mine")

    code, text = on_terminal(folder, ["sim", "-o", "kept", *TRACKS.split()])

    *_, log, error = as_seen(text).splitlines()
    assert code == 1
    assert log == f"Log         kept/{LOG_FILE}"
    assert re.match(r"Error: cannot write .*kept/o2trac_its.root: it exists", error)
    assert text.count("cannot write") == 1
    assert "SEVERE: DPL driver encountered an error" in (folder / "kept" / LOG_FILE).read_text()
    assert {path.name for path in (folder / "kept").iterdir()} == {"o2trac_its.root", LOG_FILE}
    assert (folder / "kept/o2trac_its.root").read_text() == "mine"


def test_the_command_itself_imports_nothing_that_is_slow(folder):
    result = shell(folder, f"PYTHONPROFILEIMPORTTIME=1 o2flow reco {shlex.quote(DATA)} --write all --print")

    imported = set(re.findall(r"\| +([\w.]+)$", result.stdout, re.MULTILINE))
    assert result.returncode == 0
    assert imported & {"click", "numpy", "uproot", "cupy", "distributed"} == {"click"}


def test_the_log_replaces_or_continues_an_earlier_log_and_nothing_else(tmp_path):
    for line, continues in (("first", False), ("second", False), ("third", True)):
        LogFile(tmp_path, [line]).open(continues)

    assert re.findall(r"first|second|third", (tmp_path / LOG_FILE).read_text()) == ["second", "third"]
    (tmp_path / LOG_FILE).write_text("my notes")
    with pytest.raises(UserError, match="is no log of o2flow reco"):
        LogFile(tmp_path, []).open(continues=False)
    assert (tmp_path / LOG_FILE).read_text() == "my notes"


def test_the_log_tells_a_merged_verdict_and_its_reasons_from_those_of_a_task(tmp_path):
    log = LogFile(tmp_path, [])

    log.write("[WARN] ITS QC verdict: doubtful\n[WARN] ITS QC reason: Of all.\n")
    log.write("[WARN] a.root: its-qc: ITS QC verdict: bad\n[WARN] a.root: its-qc: ITS QC reason: Of one.\n")

    assert (log.verdict, log.reasons) == ("doubtful", ["ITS QC reason: Of all."])
