"""CTF files on a disk and on servers, and what o2flow-ctf-info says of them."""

import io
import json
import re
import shutil
from pipes import shell
from types import SimpleNamespace

import numpy as np
import pytest
import uproot
from click.testing import CliRunner
from ctf_files import entry_of, write_entries
from ctf_inputs import (
    CODEC,
    decode,
    dictionaries,
    dirty_memory,
    its_clusters,
    older_timeframe,
    timeframe,
    tpc_timeframe,
)
from file_server import FileServer

from o2flow.ctf import branch_entries, checksums
from o2flow.ctf import file as ctf_file
from o2flow.ctf.blocks import Coder, Refusal, stream_metadata
from o2flow.ctf.encoded import share_of
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import ITS, encode_its
from o2flow.ctf.tpc import TPC
from o2flow.errors import UserError
from o2flow.io.root.reading import check_whole_root
from o2flow.io.root.writer import Compression
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.workflows import ctf_info

LARGE = CtfTimeframe(Timing(5), [encode_its(CODEC, its_clusters(counts=[70_000]))])
TIMEFRAMES = [timeframe(7, ["ITS"]), timeframe(3, ["TPC"]), LARGE, timeframe(4)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ctf") / "a.root"
    write_entries(path, list(map(entry_of, TIMEFRAMES)))
    return path


def assert_holds(name, timeframes):
    with CtfFile(str(name)) as file:
        assert len(file) == len(timeframes)
        for entry, (timing, detectors) in reversed(list(enumerate(timeframes))):
            assert (file.timing(entry), file.detectors(entry)) == (timing, [e.layout.detector for e in detectors])
            read = file.read([each.layout for each in detectors], entry, dirty_memory)
            for found, wanted in zip(read, detectors, strict=True):
                assert (found.fields, found.metadata) == (wanted.fields, wanted.metadata)
                np.testing.assert_array_equal(found.words, wanted.words)


def test_each_detector_counts_its_own_entries(path):
    assert_holds(path, TIMEFRAMES)


@pytest.mark.parametrize("compression", [Compression.NONE, Compression.ZSTD])
def test_pieces_and_steps_may_end_anywhere_in_entries_that_share_a_basket(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(checksums, "_PIECE_WORDS", 1001)
    monkeypatch.setattr(ctf_file, "_CACHED_BYTES", 777)
    write_entries(tmp_path / "shared", list(map(entry_of, [LARGE, TIMEFRAMES[0], LARGE])), compression)
    write_ctf(tmp_path / "checked", [LARGE, LARGE])

    assert_holds(tmp_path / "shared", [LARGE, TIMEFRAMES[0], LARGE])
    assert_holds(tmp_path / "checked", [LARGE, LARGE])


def test_an_entry_that_lies_alone_in_its_basket_is_read_in_place(tmp_path, monkeypatch):
    write_ctf(tmp_path / "a", [LARGE])
    pieces, read = [], branch_entries.os.preadv
    monkeypatch.setattr(branch_entries.os, "preadv", lambda *piece: pieces.append(piece) or read(*piece))

    assert_holds(tmp_path / "a", [LARGE])
    assert len(pieces) == 3  # of row, colInc and pattID


@pytest.mark.parametrize("timeframes", [[LARGE], [TIMEFRAMES[0], LARGE, TIMEFRAMES[0]]])
def test_baskets_may_be_compressed(tmp_path, timeframes):
    write_entries(tmp_path / "a", list(map(entry_of, timeframes)), Compression.ZSTD)

    assert_holds(tmp_path / "a", timeframes)


def test_a_file_of_early_2022_is_read_by_its_branches(tmp_path):
    written = older_timeframe(3, Coder.OLD_ANS_0_1)
    later = ("solenoidBz", "maxTimeBin", "nTriggers", "firstOrbitTrig", "tfCounter", "[26]")
    later += tuple(f".{slot}.payload" for slot in (23, 24, 25))
    entry = {name: values for name, values in entry_of(written).items() if not name.endswith(later)}
    entry["TPC_wrapper.mMetadata[23]"] = np.frombuffer(stream_metadata(written.detectors[1].metadata[:23], 2), "u1")
    write_entries(tmp_path / "a", [entry, entry])

    with CtfFile(str(tmp_path / "a")) as file:
        assert file.timing(1) == written.timing._replace(tf_counter=1)
        (encoded,) = file.read([TPC], 1, dirty_memory)
    compressed, triggers = decode(encoded, dictionary=dictionaries()[1][1])

    assert encoded.coder == Coder.OLD_ANS_0_1 and not len(triggers)
    assert encoded.fields["solenoidBz"] == encoded.fields["maxTimeBin"] == NOT_RECORDED
    np.testing.assert_equal(compressed.arrays, tpc_timeframe().compressed.arrays)
    assert "ANS 0.1; needs the dictionary of time stamp 1665792000 (2022-10-15" in info(tmp_path / "a").stdout


def test_staggered_layers_are_read_and_what_is_unknown_is_refused_by_name(tmp_path):
    parts = [encode_its(CODEC, its_clusters(layer, [layer])) for layer in range(7)]
    share = share_of(parts, np.concatenate([part.words for part in parts], dtype=">u4"))
    entry = entry_of(CtfTimeframe(Timing(0), [share]))
    plain = entry_of(TIMEFRAMES[0])
    write_ctf(tmp_path / "a", [CtfTimeframe(Timing(0), [share])])

    with CtfFile(str(tmp_path / "a")) as file:
        (found,) = file.read([ITS], 0, dirty_memory)
    with uproot.open(tmp_path / "a") as file:
        assert file["ctf"]["ITS_3_wrapper.mHeader.maxStreams"].array().tolist() == [7]
    assert decode(found).frames["count"].tolist() == list(range(7))
    assert re.search("ITS: 7 frames, 21 clusters, .*; staggered layers", info(tmp_path / "a").stdout)
    unknown = {
        "it is split into ITS_0, ITS_1, ": {name: each for name, each in entry.items() if "ITS_6" not in name},
        "header: maxStreams is 7, but": plain | {"ITS_wrapper.mHeader.maxStreams": np.array(7, "u1")},
        "it has 11 columns": {name.replace("[10]", "[11]"): each for name, each in plain.items()},
    }
    for message, entry in unknown.items():
        write_entries(tmp_path / "b", [entry])
        with CtfFile(str(tmp_path / "b")) as file, pytest.raises(Refusal, match=f"timeframe 0 .*/b: ITS, {message}"):
            file.read([ITS], 0, pytest.fail)


METADATA, ROWS = "ITS_wrapper.mMetadata[10]", "ITS_block.6.payload"


def with_bytes(position, *values):
    return lambda stored: np.concatenate([stored[:position], np.array(values, "u1"), stored[position + len(values) :]])


DAMAGES = [
    ("ITS_wrapper.mANSHeader.majorVersion", lambda one: one - one, "ITS, columns have ANS version 0.0"),
    (METADATA, with_bytes(5, 9), "ITS, metadata has class version 9, which no streamer describes"),
    (METADATA, lambda stored: stored[:-1], "ITS, metadata has 559 bytes"),
    (METADATA, lambda stored: stored[:-56], "ITS, metadata describes 9 columns, not 10"),
    (METADATA, with_bytes(30, 9), "ITS, column firstChipROF: its opt is 9"),
    (METADATA, with_bytes(48, 255), "ITS, column firstChipROF: its metadata has a negative number of words"),
    (METADATA, with_bytes(48, 127), "ITS, column firstChipROF: its payload has .* but its metadata announces 85"),
    (ROWS, lambda stored: stored[:-4], "ITS, column row: its payload has 1124 bytes, but its metadata announces 1128"),
    ("run", lambda run: run + 2**40, "run has the value 1099512177776, which is no uint32"),
]


def test_damage_is_named_with_its_file_timeframe_detector_and_column(tmp_path):
    sound = entry_of(TIMEFRAMES[0]) | {"run": np.array(550_000, "u8")}
    entries = [sound | {branch: np.asarray(change(sound[branch]))} for branch, change, _ in DAMAGES]
    write_entries(tmp_path / "a", entries)

    with CtfFile(str(tmp_path / "a")) as file:
        for entry, (_, _, message) in enumerate(DAMAGES):
            with pytest.raises(UserError, match=rf"timeframe {entry} \(tfCounter 7\) of {tmp_path}/a: {message}"):
                file.timing(entry)
                file.read([ITS], entry, pytest.fail)


def test_a_detectors_entries_must_be_those_that_the_headers_announce(path):
    with CtfFile(str(path)) as file:
        longer = SimpleNamespace(numbers=lambda: (b"\1\1\1", ">B", 1))  # RootWriter makes no such branch
        file._containers.branches["TPC_wrapper.mANSHeader.majorVersion"] = longer
        with pytest.raises(UserError, match="TPC, branches have 3 entries, but 2 timeframes announce this detector"):
            file.describe(TPC, 1)


def test_a_cut_file_is_refused(path, tmp_path):
    content = path.read_bytes()
    for size in (3, 4, 100, len(content) // 2, check_whole_root(io.BytesIO(content)) - 1):
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(UserError, match=f"cannot read {tmp_path}/cut: it is (cut short|not a ROOT file)"):
            CtfFile(str(tmp_path / "cut"))


@pytest.fixture
def server(path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer(path.parent) as server:
        yield server


def test_a_url_gives_the_same_and_only_the_chosen_detector_is_fetched(server, path):
    assert_holds(f"{server.url}/a.root?token=1", TIMEFRAMES)
    with uproot.open(path) as directory:
        branches = [branch for branch in directory["ctf"].itervalues() if branch.name.startswith("TPC")]
        tpc_baskets = {int(place) for branch in branches for place in branch.member("fBasketSeek")} - {0}
    assert tpc_baskets & {part.start for part in server.parts}
    server.parts.clear()

    with CtfFile(f"{server.url}/a.root") as file:
        file.read([ITS], 3, dirty_memory)

    assert not any(place in part for part in server.parts for place in tpc_baskets)


def test_a_servers_faults_are_named_without_the_token(server):
    with pytest.raises(UserError, match=r"b.root: the request has failed \(404") as missing:
        CtfFile(f"{server.url}/b.root?token=secret")
    with CtfFile(f"{server.url}/a.root?token=secret") as file:
        server.is_broken = True
        with pytest.raises(UserError, match=r"timeframe 0 .*ITS, the request has failed \(503") as broken:
            file.read([ITS], 0, dirty_memory)
    server.is_broken = server.serves_parts = False
    with pytest.raises(UserError, match="does not serve parts of a file, so it needs --copy-cmd"):
        CtfFile(f"{server.url}/a.root")

    assert "secret" not in f"{missing.value} {broken.value}"


def info(*arguments):
    return CliRunner().invoke(ctf_info.main, list(map(str, arguments)))


def test_info_lists_timeframes_detectors_counts_and_sizes(path):
    its, tpc = TIMEFRAMES[3].detectors
    clusters = tpc.fields["nAttachedClusters"] + tpc.fields["nUnattachedClusters"]

    text, (listed,) = info(path, "--columns").stdout, json.loads(info(path, "--json").stdout)["files"]

    assert (
        "Timeframe 3: run 550000, tfCounter 4, firstTForbit 128, creationTime 1700000000004 (2023-11-14 22:13:20 UTC)\n"
        f"    ITS: 5 frames, 1001 clusters, 50 pattern bytes, {its.words.nbytes} bytes\n"
    ) in text
    assert f"TPC: {clusters} clusters, 200 tracks, 11 triggers, {tpc.words.nbytes} bytes" in text
    assert "All ITS: 3 timeframes, 11 frames, 72002 clusters" in text
    assert "row packed 1001 values 1128 bytes" in " ".join(text.split())
    assert [list(each["detectors"]) for each in listed["timeframes"]] == [["ITS"], ["TPC"], ["ITS"], ["ITS", "TPC"]]


def test_info_goes_on_after_what_it_cannot_read(path, tmp_path):
    entry = entry_of(TIMEFRAMES[0])
    others = {"detectors.v": np.array(0b100001001, "u4"), "MFT_wrapper.mMetadata[10]": entry[METADATA]}
    write_entries(tmp_path / "old", [entry | others | {"ITS_wrapper.mANSHeader.minorVersion": np.array(1, "u1")}])
    (tmp_path / "empty").touch()

    result = info(tmp_path / "empty", f"{tmp_path}/old,{path}")

    assert result.exit_code == 1
    assert "empty: it is empty" in result.stderr and "ITS, columns have ANS version 1.1" in result.stderr
    assert f"TOF: not readable\n    MFT: {TIMEFRAMES[0].detectors[0].words.nbytes} bytes" in result.stdout
    assert "a.root: 4 timeframes, without checksums" in result.stdout


@pytest.mark.skipif(not shutil.which("xrootd"), reason="needs an XRootD server")
def test_a_root_url_gives_the_same(path, tmp_path):
    """The server listens on every interface, so it gets a network that has only the loopback."""
    pytest.importorskip("fsspec_xrootd")
    url = f"root://127.0.0.1:1094/{path}"
    (tmp_path / "run.sh").write_text(f"""
        ip link set lo up
        unshare --map-user=1000 xrootd -I v4 -a {tmp_path} -s {tmp_path}/pid {path.parent} &> server.log &
        trap "kill $!" EXIT
        for _ in $(seq 100); do grep -q 'initialization completed.$' server.log && break; sleep 0.1; done
        o2flow-ctf-info {url}-absent
        o2flow-ctf-reader-workflow --ctf-input {url} --allow-missing-detectors --run""")

    log = shell(tmp_path, "unshare --map-root-user --net bash run.sh").stdout

    assert re.search("a.root-absent: the request has failed .*no such file", log), log
    assert "Decoded 70000 clusters" in log and "4 read, 4 written, 0 dropped" in log
