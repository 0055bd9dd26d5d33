"""o2flow-ctf-writer-workflow, through a real shell."""

import hashlib
import json
import re
import socket
from pipes import fail, shell, succeed

import numpy as np
import pytest
from ctf_files import entry_of, write_entries
from ctf_inputs import CODEC, READER, dirty_memory, its_clusters, timeframe

from o2flow.ctf.encoded import description_of
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import stored_bytes, write_ctf
from o2flow.ctf.its import ITS, encode_its
from o2flow.io.timeframe_file import TimeframeWriter
from o2flow.messages.data_type import DataType
from o2flow.messages.records import Timeframe

WRITER = "o2flow-ctf-writer-workflow"
FROM_MESSAGES = f"o2flow-timeframe-reader-workflow --infile in.o2tf | {WRITER}"
SMALL = timeframe(0, ["ITS"])
SIZE = stored_bytes(SMALL.detectors[0])


def name_of(counter, run=550_000):
    return f"o2_ctf_run{run:08}_orbit{32 * counter:010}_tf{counter:010}_{socket.gethostname().split('.')[0]}.root"


def counters_in(folder):
    """By file. There must be nothing else."""
    counters = []
    for path in sorted(folder.iterdir()):
        with CtfFile(str(path)) as file:
            counters.append([file.timing(entry).tf_counter for entry in range(len(file))])
    return counters


def record(folder, shares):
    writer = TimeframeWriter(folder / "in.o2tf")
    for counter, share in enumerate(shares):
        timing = SMALL.timing._replace(tf_counter=counter, first_orbit=32 * counter)
        arrays = (share.words, description_of(share)) if share else ()
        by_type = {DataType.parse(f"ITS/CTFDATA/{number}"): array for number, array in enumerate(arrays)}
        writer.write(Timeframe(timing, by_type))
    writer.close()


@pytest.fixture
def work(tmp_path):
    for name in ("out", "second", "meta"):
        (tmp_path / name).mkdir()
    return tmp_path


def test_ctfs_are_packed_anew_by_count_run_and_detectors(work):
    """No disk has room for such files, so they go to the last resort."""
    timeframes = [timeframe(counter, ["ITS"] if counter == 5 else ["ITS", "TPC"]) for counter in range(7)]
    timeframes[6] = timeframe(6, ["ITS"])._replace(timing=timeframes[6].timing._replace(run_number=550_001))
    entries = list(map(entry_of, timeframes))
    entries[1]["ITS_block.6.payload"] = np.zeros(5, "u1")
    write_entries(work / "in", entries)
    limits = f"--min-file-size {10**18} --max-ctf-per-file 3 --report-data-size-interval 5 --save-ctf-after 5"

    log = succeed(
        work,
        f"{READER} --ctf-input in --allow-missing-detectors --skip-damaged-tf | {WRITER} --onlyDet ITS,TPC {limits} "
        "--output-dir second --output-dir-alt out --meta-output-dir meta --md5-for-meta --report report",
    )

    names = [name_of(0), name_of(4), name_of(5), name_of(6, 550_001)]
    assert counters_in(work / "out") == [[0, 2, 3], [4], [5], [6]]
    assert json.loads((work / "report").read_text())["outputs"] == [str(work / "out" / name) for name in names]
    with CtfFile(str(work / "out" / names[2])) as file:
        assert (file.detectors(0), file.timing(0), file.coverage) == (["ITS"], timeframes[5].timing, "all")
        assert file.read([ITS], 0, dirty_memory)[0].words.tobytes() == timeframes[5].detectors[0].words.tobytes()
    first = work / "out" / names[0]
    meta = dict(line.split(": ") for line in (work / "meta" / f"{names[0]}.done").read_text().splitlines())
    assert (meta["run"], meta["lurl"], meta["TFOrbits"], meta["priority"]) == ("550000", str(first), "0,64,96", "low")
    assert (int(meta["size"]), meta["md5"]) == (first.stat().st_size, hashlib.md5(first.read_bytes()).hexdigest())
    assert len(list((work / "meta").iterdir())) == 4
    assert "TF#2: wrote CTF{Run:0550000 TF:2 Orbit:00000064 CreationTime:1700000000002 Detectors: ITS,TPC}" in log
    assert re.findall(r"CTF (\d) size report: ITS:[\d,]+ TPC:(N/A)?", log) == [("0", ""), ("5", "N/A")]
    assert "no effect here: --save-ctf-after" in log and "7 read, 6 written, 1 dropped" in log


def test_a_pipe_that_decodes_and_encodes_does_not_replace_its_input(work):
    write_ctf(path := work / "out" / name_of(1), [timeframe(counter, ["ITS"]) for counter in (0, 1)])
    content = path.read_bytes()
    reader = f"{READER} --ctf-input out --onlyDet ITS --ctf-data-subspec 1"

    log = fail(work, f"{reader} | o2flow-itsmft-entropy-encoder-workflow | {WRITER} --output-dir out")

    assert f"cannot write {path}: it exists, and a file of this kind is never replaced" in log
    assert path.read_bytes() == content and counters_in(work / "out") == [[0], [0, 1]]


def test_a_full_disk_spares_the_closed_files_and_the_run_is_resumed_behind_them(work):
    """The file of timeframes 3 to 5 is too large. The closed ones are moved away, as to a storage."""
    small, large = SMALL.detectors[0], encode_its(CODEC, its_clusters(counts=[15_000]))
    record(work, [small] * 5 + [large, small])
    pipe = f"{FROM_MESSAGES} --output-dir out --min-file-size {3 * SIZE} --resume --report report"

    failed = shell(work, f"{pipe} --child-driver 'prlimit --fsize=60000' --run")
    report = json.loads((work / "report").read_text())
    assert counters_in(work / "out") == [[0, 1, 2]]
    (work / "out" / name_of(0)).rename(work / "second" / name_of(0))
    assert sum(path.stat().st_size for path in (work / "o2flow-checkpoint").glob("*.o2tf")) < SIZE
    resumed = succeed(work, pipe)

    assert failed.returncode == 1 and f"cannot write {work}/out/{name_of(3)}: File too large" in failed.stdout
    assert "Closed files are whole, and stay: 1, " in failed.stdout
    assert report["outputs"] == [str(work / "out" / name_of(0))] and report["timeframes"]["written"] == 3
    assert "skips 3 finished timeframes" in resumed and "7 read, 7 written" in resumed
    assert counters_in(work / "out") == [[3, 4, 5], [6]]
    assert len(json.loads((work / "report").read_text())["outputs"]) == 3
    assert not (work / "o2flow-checkpoint").exists()


def test_sizes_and_rejection_choose_the_timeframes_of_a_file(work):
    """The last timeframe has no data at all, which fails the run with the file of timeframe 8 open."""
    record(work, [*SMALL.detectors * 10, None])
    limits = f"--min-file-size {2 * SIZE + 1} --max-file-size {3 * SIZE - 1} --require-free-disk 1 --ctf-rejection -2"

    log = fail(work, f"{FROM_MESSAGES} --output-dir out --output-dir-alt second {limits}")

    assert counters_in(work / "out") == [[0, 2], [4, 6]] and log.count("CTF writing is disabled") == 5
    assert "Timeframe 10: it has neither ITS/CTFDATA nor TPC/CTFDATA" in log


def test_a_disk_that_stays_short_ends_the_run(work):
    record(work, SMALL.detectors)
    pipe = f"{FROM_MESSAGES} --output-dir out"

    log = fail(work, f"{pipe} --require-free-disk -1.5 --wait-for-free-disk 0.1 --max-wait-for-free-disk 0.2")

    assert "Waiting, since the disk of" in log
    assert re.search(r"First failure: .*timeframe 0: the disk of .*/out has \d+ MB free", log)
    assert not counters_in(work / "out")


def test_what_cannot_be_written_is_named_at_the_start(work):
    refused = fail(work, f"{READER} --ctf-input in | {WRITER} --output-type both | {WRITER} --onlyDet ITS,TOF")

    assert "--output-type both is not supported" in refused and "--onlyDet TOF is not supported" in refused
