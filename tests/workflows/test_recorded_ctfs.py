"""What recorded CTFs need of o2flow-ctf-reader-workflow: dictionaries, and the run's selections."""

import re
import shutil
from pipes import fail, succeed

import numpy as np
import uproot
from ccdb_server import CcdbServer
from ctf_files import write_dictionary
from ctf_inputs import ITS_READER, READER, decoded_counters, dictionaries, its_clusters, older_timeframe, timeframe

from o2flow.ctf.blocks import Coder
from o2flow.ctf.file_writer import write_ctf
from o2flow.io.conditions.orbit_reset import write_orbit_reset
from o2flow.io.conditions.run_record import RunRecord, write_run_record
from o2flow.io.timeframe_file import TimeframeFile

WRITER = "o2flow-timeframe-writer-workflow --outfile out.o2tf --dataspec"


def recorded(folder):
    with TimeframeFile(folder / "out.o2tf") as file:
        return [next(iter(file.read(entry).arrays.values())) for entry in range(len(file))]


def test_a_dictionary_is_fetched_only_when_needed_and_a_wrong_one_is_no_damage(tmp_path):
    write_ctf(tmp_path / "new", [timeframe(1)])
    write_ctf(tmp_path / "old", [older_timeframe(2, Coder.OLD_ANS_0_1), older_timeframe(3, Coder.OLD_ANS_0_1)])
    write_dictionary(tmp_path / "wrong", dictionaries(77))

    with CcdbServer() as server:
        succeed(tmp_path, f"{READER} --ctf-input new --condition-backend {server.url} --run")
        assert not server.requests
        for layout, dictionary in dictionaries():
            write_dictionary(tmp_path / "object", [(layout, dictionary)], "ccdb_object")
            server.upload(f"{layout.detector}/Calib/CTFDictionaryTree", (tmp_path / "object").read_bytes(), 1, 2**50)
        reader = f"{READER} --ctf-input new,old --ans-version compat --condition-backend {server.url}"
        log = succeed(tmp_path, f"{reader} | {WRITER} x:ITS/COMPCLUSTERS")
    wrong = fail(tmp_path, f"{ITS_READER} --ctf-input old --ctf-dict wrong --skip-damaged-tf")

    assert [each.tobytes() for each in recorded(tmp_path)] == [its_clusters(n).compact.tobytes() for n in (1, 2, 3)]
    assert re.findall(r"Tables come from the dictionary (\w+)/", log) == ["ITS"]  # Nothing takes the TPC's data.
    assert re.search("timeframe 0 .* of old: ITS, .* time stamp 1665792000 .* wrong has time stamp 77 ", wrong)


def test_timeframes_are_selected_by_ranges_and_by_spans_of_time(tmp_path):
    timeframes = [timeframe(counter, ["ITS"]) for counter in range(6)]  # of 32 orbits, which are 2.85 ms
    write_ctf(tmp_path / "a", timeframes)
    others = [
        timeframes[n]._replace(timing=timeframes[n].timing._replace(run_number=run)) for n, run in ((2, 1), (0, 2))
    ]
    write_ctf(tmp_path / "b", others)  # These headers cannot show the length of a timeframe.
    write_run_record(tmp_path / "ccdb", RunRecord(2, 1, 0, 32))
    ranges = [(32 * 3564 - 1, 32 * 3564), (130 * 3564, 131 * 3564)]
    with uproot.recreate(tmp_path / "ranges.root") as file:
        tree = file.mktree("DF_1/O2bcranges", {"fBCstart": "u8", "fBCend": "u8"})
        tree.extend(dict(zip(("fBCstart", "fBCend"), np.array(ranges, "u8").T, strict=True)))
    (tmp_path / "spans").write_text("550000 1700000000001 1700000000003 bad\n2 1700000000001 1700000000003\n")
    write_orbit_reset(tmp_path / "ccdb", 1_699_999_999_995_000)

    skimming = "--ir-frames-files ranges.root --skip-skimmed-out-tf --max-tf-per-file 5 --impose-run-start-timstamp 900"
    skimmed = succeed(tmp_path, f"{ITS_READER} --ctf-input a {skimming} | {WRITER} x:CTF/SELIRFRAMES")
    spanned = succeed(tmp_path, f"{ITS_READER} --ctf-input a,b --run-time-span-file spans --invert-irframe-selection")

    assert re.findall(r"Read CTF \d, timeframe (\d)", skimmed) == ["0", "1", "4"]
    assert "ranges.root leaves out 2 of 5 timeframes" in skimmed
    assert [each.tolist() for each in recorded(tmp_path)] == [ranges[:1], ranges[:1], ranges[1:]]
    with TimeframeFile(tmp_path / "out.o2tf") as file:
        assert [file.read(entry).timing.creation for entry in range(3)] == [900, 902, 911]
    assert decoded_counters(spanned) == [0, 1, 3, 4, 5, 2, 0]  # The span has orbits 67 to 89.
    assert "leaves out 1 of 8 timeframes" in spanned and "no span for run 1" in spanned


def test_failed_copies_are_counted_up_to_the_threshold(tmp_path):
    write_ctf(tmp_path / "far1", [timeframe(1, ["ITS"])])
    shutil.copy(tmp_path / "far1", tmp_path / "far3")
    reader = f"{ITS_READER} --ctf-input far1,far2,far3,far4 --remote-regex far --copy-cmd 'cp ?src ?dst'"

    assert "4 read, 2 written, 2 dropped" in succeed(tmp_path, f"{reader} --fetch-failure-threshold 0.5")
    assert "2 of 4 files could not be fetched" in fail(tmp_path, f"{reader} --fetch-failure-threshold -1")
