"""o2flow-ctf-reader-workflow, through a real shell."""

import json
import os
import re
import shutil
import signal
import subprocess
from pipes import fail, is_gone, shell, shell_environment, succeed, wait_for

import numpy as np
import psutil
import pytest
import uproot
from ccdb_server import CcdbServer
from ctf_files import entry_of, write_entries
from ctf_inputs import CODEC, ITS_READER, READER, decoded_counters, timeframe, with_flipped_bit
from file_server import FileServer
from its_runs import small_sample, tracker_of

from o2flow.compute.cpu import CpuBackend
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.files.condition_files import DICTIONARY_PATH, GEOMETRY_PATH, write_conditions
from o2flow.its.files.track_file import read_tracks
from o2flow.messages.headers import Timing
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.track.field_object import FIELD_PATH


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctf")
    for name, counters in {"a": (10, 11, 12), "b": (21, 20)}.items():
        write_ctf(folder / f"o2_ctf_run1_{name}.root", [timeframe(counter, ["ITS"]) for counter in counters])
    return folder


@pytest.mark.parametrize("on_gpu", [False, True])
def test_one_reader_feeds_both_chains_with_the_stored_timing(tmp_path, request, on_gpu):
    device = request.getfixturevalue("gpu") if on_gpu else "cpu"
    sample, timings = small_sample(), [Timing(9, 3_000_000_000, 550_001, 5000), Timing(4, 64, 550_001, 5001)]
    clusters, (truth, tracks) = sample.timeframes[0].clusters, simulate_tpc(20_000, Conditions(-5, 14257), (1,))
    both = [encode_its(CODEC, clusters), encode_tpc(CODEC, TpcTimeframe(Encoder(CpuBackend()).encode(truth, tracks)))]
    entries = [entry_of(CtfTimeframe(timings[0], both[:1])), entry_of(CtfTimeframe(timings[1], both))]
    write_entries(tmp_path / "data", [entry | {"detectors.v": entry["detectors.v"] | 0b11000} for entry in entries])
    write_conditions(tmp_path / "conditions", sample.conditions)

    with CcdbServer() as server:
        for path in (FIELD_PATH, GEOMETRY_PATH, DICTIONARY_PATH):
            server.upload(path, (tmp_path / "conditions" / path / "snapshot.root").read_bytes(), 5000, 5002)
        log = succeed(
            tmp_path,
            f"{READER} --ctf-input data --allow-missing-detectors --ans-version 1.0 --ctf-dict none "
            "--pipeline tpc-entropy-decoder:2 | "
            f"o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async --gpu-device {device} | "
            "o2flow-tpc-reco-workflow --input-type compressed-clusters-ctf --output-type clusters "
            f"--gpu-device {device} --condition-backend {server.url}",
        )

    expected, _ = tracker_of(sample, {}).run(clusters)
    written = list(read_tracks(tmp_path / "o2trac_its.root"))
    assert [(each.tf_counter, each.first_orbit, each.run_number) for each in written] == [t[:3] for t in timings]
    assert len(expected.tracks) and written[1].reconstruction.tracks.tobytes() == expected.tracks.tobytes()
    with ClusterFile(tmp_path / "tpc-native-clusters.root") as file:
        assert not file.read_counts(0).any()
        assert not first_difference({"the file": file.read(1)[0], "the truth": truth})
    with uproot.open(tmp_path / "tpc-native-clusters.root") as file:
        assert file["tpcrec"]["firstTForbit"].array().tolist() == [3_000_000_000, 64]
    assert log.count("is skipped") == log.count("detectors is skipped: TOF, PHS") == 1


@pytest.mark.parametrize(
    ("options", "counters", "remark"),
    [
        ("--select-ctf-ids 3,1-2,9 --loop 1", [11, 12, 21] * 2, "goes up to 9, but the input has only 5 timeframes"),
        (
            "--local-tf-counter --loop -1 --max-tf 7 --delay 0.01",
            list(range(7)),
            "Read CTF 6, timeframe 1 (tfCounter 11)",
        ),
    ],
)
def test_timeframes_are_selected_over_all_files(tmp_path, files, options, counters, remark):
    log = succeed(tmp_path, f"{ITS_READER} --ctf-input {files} {options}")

    assert decoded_counters(log) == counters
    assert remark in log
    assert log.count("a.root has 3 timeframes") == 1


def test_a_file_that_is_named_again_is_read_once_in_each_pass(tmp_path, files):
    (tmp_path / "link").symlink_to(files / "o2_ctf_run1_b.root")

    log = succeed(tmp_path, f"{ITS_READER} --ctf-input link,{files} --loop 1")

    assert decoded_counters(log) == [21, 20, 10, 11, 12] * 2
    assert "o2_ctf_run1_b.root is named again, and is read once" in log


def test_damage_fails_the_run_or_is_skipped_counted_and_listed(tmp_path, files):
    sound = timeframe(1, ["ITS"])
    flipped = CtfTimeframe(Timing(2), [with_flipped_bit(sound.detectors[0], "pattID")])
    short = entry_of(sound._replace(timing=Timing(3))) | {"ITS_block.6.payload": np.zeros(5, "u1")}
    write_entries(tmp_path / "damaged", [entry_of(sound), entry_of(flipped), short, entry_of(sound)])
    (tmp_path / "cut").write_bytes((tmp_path / "damaged").read_bytes()[:5000])
    pipe = f"{ITS_READER} --ctf-input damaged,cut,{files}/o2_ctf_run1_b.root | o2flow-timeframe-writer-workflow"
    pipe += " --dataspec x:ITS/CLUSTERSROF --outfile frames.o2tf"

    failed = fail(tmp_path, f"{pipe} --ctf-reader '--max-tf 2'")
    skipped = succeed(tmp_path, f"{pipe.replace(READER, READER + ' --skip-damaged-tf')} --report report.json")

    reasons = [
        "cannot read timeframe 1 (tfCounter 2) of damaged: ITS, column pattID: its stream",
        "cannot read timeframe 2 (tfCounter 3) of damaged: ITS, column row: its payload has 4 bytes",
        "cannot read cut: it is cut short after 5000 bytes; the whole file is skipped",
    ]
    assert re.search(f"First failure: .*{re.escape(reasons[0])}", failed)
    *listed, total = skipped.splitlines()[-4:]
    assert all(reason in line for reason, line in zip(reasons, listed, strict=True))
    assert total.endswith("7 read, 4 written, 3 dropped")
    assert [drop["timeslice"] for drop in json.loads((tmp_path / "report.json").read_text())["dropped"]] == [1, 2, 4]


def test_a_run_that_skips_all_its_input_fails(tmp_path, files):
    (tmp_path / "cut.root").write_bytes((files / "o2_ctf_run1_b.root").read_bytes()[:5000])
    pipe = f"{ITS_READER} {{}} | o2flow-timeframe-writer-workflow"

    assert "All 1 timeframes were dropped" in fail(tmp_path, pipe.format("--ctf-input cut.root --skip-damaged-tf"))
    assert "selects nothing" in fail(tmp_path, pipe.format(f"--ctf-input {files} --select-ctf-ids 5-9"))
    assert "5 read, 5 written" in succeed(tmp_path, pipe.format(f"--ctf-input {files} --max-tf 0"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ctf-input {}", "a.root has no TPC data; it has ITS. Choose with --onlyDet, or give --allow-missing"),
        ("--onlyDet ITS", "--ctf-input is required"),
        ("--ctf-input {} --onlyDet ITS --ctf-dict absent.root", "cannot read the dictionary absent.root: No such file"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, files, options, message):
    assert message in fail(tmp_path, f"{READER} {options.format(files)}")


def test_a_repeated_counter_does_not_replace_a_file_and_a_name_may_be_no_utf8(tmp_path):
    write_ctf(tmp_path / os.fsdecode(b"o2_ctf_run\xe9.root"), [timeframe(5, ["TPC"])])
    writer = "o2flow-tpc-reco-workflow --input-type compressed-clusters-ctf --output-type compressed-clusters"

    log = fail(tmp_path, f"{READER} --onlyDet TPC --ctf-input . --loop 1 | {writer} --outfile '{{tf}}.flat'")

    assert "two timeframes have the tfCounter 5" in log


def test_files_are_copied_a_few_ahead_by_their_whole_names(tmp_path, files):
    names = ["far $(touch hit) ?dst", "far; touch hit", "far 'a' *", "far-absent"]
    for name in names[:-1]:
        shutil.copy(files / "o2_ctf_run1_b.root", tmp_path / name)
    (tmp_path / "list").write_text("\n".join(names))
    (tmp_path / "fetch").write_text('#!/bin/sh\nls "$TMPDIR" | grep -c o2flow-ctf >> counts\nexec cp "$@"\n')
    (tmp_path / "fetch").chmod(0o755)
    (tmp_path / "temporary").mkdir()
    copying = "--remote-regex far --copy-cmd './fetch ?src ?dst' --max-cached-files 2 --skip-damaged-tf"

    log = succeed(tmp_path, f"TMPDIR={tmp_path}/temporary {ITS_READER} --ctf-input list {copying}")

    assert decoded_counters(log)[:6] == [21, 20] * 3
    assert "cannot fetch far-absent: --copy-cmd has ended with 1. cp: cannot stat" in log
    assert log.index(f"Fetching {names[1]}") < log.index("Read CTF 0") < log.index(f"Fetching {names[2]}")
    assert max((tmp_path / "counts").read_text().split()) == "2"
    assert not (tmp_path / "hit").exists() and not any((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_copy_that_hangs_ends_with_the_run_and_leaves_nothing(tmp_path, number):
    (temporary := tmp_path / "temporary").mkdir()
    hang = """sh -c 'touch "$1"; echo $$ > pid.new; mv pid.new pid; exec sleep 100' ?src ?dst"""
    command = [READER, "--onlyDet", "ITS", "--ctf-input", "/alice/data/x", "--copy-cmd", hang, "--run"]
    environment = shell_environment() | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL) as driver:
        wait_for((tmp_path / "pid").exists)
        copy = psutil.Process(int((tmp_path / "pid").read_text()))
        driver.send_signal(number)

    assert driver.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    wait_for(lambda: not any(temporary.iterdir()) and is_gone(copy))


def test_an_https_url_is_read_if_its_certificate_is_trusted(tmp_path, files):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    make += " -addext keyUsage=digitalSignature,keyCertSign"
    assert not shell(tmp_path, f"{make} -keyout key -out certificate && cat key certificate > both").returncode

    with FileServer(files, tmp_path / "both") as server:
        url = f"{server.url}/o2_ctf_run1_b.root"
        log = succeed(tmp_path, f"SSL_CERT_FILE=certificate {ITS_READER} --ctf-input {url}")
        untrusted = shell(tmp_path, f"o2flow-ctf-info {url}")

    assert decoded_counters(log) == [21, 20]
    assert untrusted.returncode == 1 and "certificate verify failed" in untrusted.stdout


def test_a_run_is_resumed_after_its_finished_timeframes(tmp_path, files):
    """The copy of the second file fails once, when the first is through."""
    (tmp_path / "fetch").write_text(
        '#!/bin/sh\n[ -e works ] && exec cp "$@"\nuntil grep -q "timeframe-writer.*Done.*tfCounter:12" log; do\n'
        "sleep 0.05; done; touch works; exit 1\n"
    )
    (tmp_path / "fetch").chmod(0o755)
    pipe = (
        f"export DPL_REPORT_PROCESSING=1; {READER} --skipDet TPC --ctf-input {files} --remote-regex '.*_b.root' "
        "--copy-cmd './fetch ?src ?dst' | o2flow-timeframe-writer-workflow --dataspec x:ITS/CLUSTERSROF --resume"
    )
    assert shell(tmp_path, f"{pipe} --outfile frames.o2tf --run > log").returncode == 1

    assert decoded_counters(succeed(tmp_path, f"{pipe} --outfile frames.o2tf")) == [21, 20]
    with TimeframeFile(tmp_path / "frames.o2tf") as file:
        assert [file.read(entry).timing.tf_counter for entry in range(len(file))] == [10, 11, 12, 21, 20]


def test_a_large_machine_tracks_a_file_without_the_tpc_in_lanes_under_the_usual_names(tmp_path):
    sample = small_sample()
    clusters = sample.timeframes[0].clusters
    write_ctf(tmp_path / "data", [CtfTimeframe(Timing(count), [encode_its(CODEC, clusters)]) for count in range(3)])
    write_conditions(tmp_path / "ccdb", sample.conditions)
    driver = (
        "import os; os.sched_getaffinity = lambda _: range(8); from o2flow import machine; "
        "machine._control_groups = lambda _: (); from o2flow.workflows.dpl_run import main; main()"
    )

    log = succeed(
        tmp_path,
        f"{READER} --ctf-input data | o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async | "
        f"O2FLOW_CORES=8 OMP_WAIT_POLICY=passive python -c '{driver}'",
    )

    expected, _ = tracker_of(sample, {}).run(clusters)
    written = [each.reconstruction.tracks.tobytes() for each in read_tracks(tmp_path / "o2trac_its.root")]
    assert len(expected.tracks) and written == [expected.tracks.tobytes()] * 3
    assert "its-tracker has 2 lane(s) of 4 thread(s)" in log and "tpc-entropy-decoder" not in log
    assert len(set(re.findall(r"\[(\d+):its-tracker\]: .*ITSTracker pushed", log))) == 2 and "_t0" not in log
