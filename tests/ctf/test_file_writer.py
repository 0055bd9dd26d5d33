"""CTF files as they are written: O2's classes, and the checksums."""

import json
import random

import numpy as np
import pytest
import uproot
from click.testing import CliRunner
from ctf_files import entry_of, write_entries
from ctf_inputs import CODEC, dirty_memory, its_clusters, older_timeframe, timeframe
from file_server import FileServer

from o2flow.ctf import checksums
from o2flow.ctf.blocks import Coder, Refusal
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfWriter, write_ctf
from o2flow.ctf.its import ITS, encode_its
from o2flow.ctf.tpc import TPC
from o2flow.errors import UserError
from o2flow.io.root.writer import RootWriter
from o2flow.messages.headers import Timing
from o2flow.workflows import ctf_info

BOTH = timeframe(1)


def info(*arguments):
    return CliRunner().invoke(ctf_info.main, list(map(str, arguments)))


def flip(content, branch, entry, dice):
    """One bit of that entry, but for a payload's marker. False if there is none."""
    number = np.searchsorted(branch.entry_offsets, entry, "right") - 1
    basket, index = branch.basket(number), entry - branch.entry_offsets[number]
    if (ends := basket.byte_offsets) is None:
        ends = np.linspace(0, len(basket.data), basket.num_entries + 1, dtype=int)
    places = range(ends[index] + branch.name.endswith("payload"), ends[index + 1])
    if places:
        content[branch.basket_key(number).data_cursor.index + dice.choice(places)] ^= 1 << dice.randrange(8)
    return bool(places)


def leaves(tree):
    return [branch for branch in tree.itervalues() if not branch.branches]


@pytest.mark.parametrize("coder", [Coder.ANS_1_0, Coder.OLD_ANS_0_1])
def test_the_branches_hold_o2s_classes_and_what_was_written(tmp_path, coder):
    written = BOTH if coder == Coder.ANS_1_0 else older_timeframe(1, coder)
    write_ctf(tmp_path / "a", [written, written._replace(timing=Timing(2**32 - 1, 5, 550_000, 2**62))])

    with uproot.open(tmp_path / "a") as file:
        tree, metadata = file["ctf"], written.detectors[1].metadata[14]
        classes = {branch.name: branch.member("fClassName") for branch in tree.branches}
        counters = [tree[f"TPC_block.14.{name}"].array()[1] for name in ("nDict", "nData", "nLiterals", "nStored")]
        assert tree["TPC_wrapper.mHeader.det.mID"].array().tolist() == [1, 1]
        assert list(file.file.streamers["o2::ctf::Metadata"]) == [3 if coder == Coder.ANS_1_0 else 2]
    with CtfFile(str(tmp_path / "a")) as file:
        assert file.timing(1) == (2**32 - 1, 5, 550_000, 2**62)
        read = file.read([ITS, TPC], 1, dirty_memory)

    assert len(classes) == 1 + 2 + 10 + 26 and classes["CTFHeader"] == "o2::ctf::CTFHeader"
    assert classes["ITS_wrapper."] == "o2::ctf::EncodedBlocks<o2::itsmft::CTFHeader,10,unsigned int>"
    assert classes["TPC_block.25."] == "o2::ctf::Block<unsigned int>"
    assert counters == [metadata.table_words, metadata.data_words, metadata.literal_words, metadata.words]
    for found, wanted in zip(read, written.detectors, strict=True):
        assert (found.fields, found.coder, found.stamp) == (wanted.fields, coder, wanted.stamp)
        assert found.metadata == wanted.metadata and found.words.tobytes() == wanted.words.tobytes()


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    old_its = encode_its(CODEC, its_clusters(), Coder.OLD_ANS_0_1)
    with CtfWriter(tmp_path / "a") as writer:
        with pytest.raises(UserError, match="only one detector has the coder of before"):
            writer.write(BOTH._replace(detectors=[old_its, BOTH.detectors[1]]))
        with pytest.raises(UserError, match=r"cannot hold its .*run_number=4294967296"):
            writer.write(BOTH._replace(timing=Timing(0, 0, 2**32)))
        writer.write(timeframe(1, ["ITS"]))
        for other in (BOTH, BOTH._replace(detectors=[old_its])):
            with pytest.raises(UserError, match=r"timeframe 1 .* are not those of the first"):
                writer.write(other)


def test_a_changed_bit_in_any_branch_is_blamed_on_its_timeframe_and_detector(tmp_path, monkeypatch):
    """Timeframe n is spoilt in branch n, and the last in none. Its seal would blame all."""
    monkeypatch.setattr(checksums, "_PIECE_WORDS", 2000)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_ctf(path := tmp_path / "a.root", [BOTH._replace(timing=Timing(counter)) for counter in range(80)])
    content, dice, spoilt = bytearray(path.read_bytes()), random.Random(1), []
    with uproot.open(path) as file:
        read_by_us = [each for each in leaves(file["ctf"]) if "_block" not in each.name or "payload" in each.name]
        for branch in (*read_by_us, *leaves(file["o2flow_checksums"])):
            if flip(content, branch, len(spoilt), dice):
                spoilt.append(branch.name)
    path.write_bytes(content)

    with FileServer(tmp_path) as server:
        for name, step in ((str(path), 1), (f"{server.url}/a.root", 25)):
            with CtfFile(name) as file:
                for entry, branch in list(enumerate(spoilt))[::step]:
                    part = branch[:3] if branch[:3] in ("ITS", "TPC") else "CTFHeader"
                    with pytest.raises(UserError, match=rf"timeframe {entry} .*a.root: {part}, .* checksum") as error:
                        file.timing(entry)
                        file.read([ITS if part == "ITS" else TPC], entry, dirty_memory)
                    assert not isinstance(error.value, Refusal)
                assert file.timing(79) == Timing(79)
                assert file.read([TPC], 79, dirty_memory)[0].words.tobytes() == BOTH.detectors[1].words.tobytes()
    assert 70 < len(spoilt) < 80


def test_info_verifies_also_what_only_o2_reads(tmp_path):
    write_ctf(path := tmp_path / "a", [timeframe(counter, ["ITS"]) for counter in (1, 2, 3)])
    content, sound = bytearray(path.read_bytes()), info(path, "--verify")
    (tmp_path / "record").write_bytes(content.replace(b'"commands"', b'"commandS"').replace(b"Doubly", b"doubly"))
    with uproot.open(path) as file:
        for entry, name in enumerate(("ITS_block.6.payload", "ITS_block.6.nData", "firstTForbit")):
            assert flip(content, file["ctf"][name], entry, random.Random(1))
    (tmp_path / "spoilt").write_bytes(content)

    spoilt, record = (info(tmp_path / name, "--verify") for name in ("spoilt", "record"))

    assert sound.exit_code == 0 and "a: 3 timeframes, checksums verified" in sound.stdout
    assert "a: 3 timeframes, with checksums" in info(path).stdout
    assert spoilt.exit_code == record.exit_code == 1 and "verified" not in spoilt.stdout + record.stdout
    for cause in ("ITS, it is damaged (the checksum of its words", "ITS, ITS_block.6.nData is", "CTFHeader, it is"):
        assert f"spoilt: {cause}" in spoilt.stderr
    assert "Timeframe 2: not readable" in spoilt.stdout
    assert "do not match their checksum" in record.stderr


def test_a_file_with_too_few_checksums_is_read_and_never_counts_as_verified(tmp_path):
    """The second is what hadd makes of a file of o2flow and one of O2."""
    entry = entry_of(timeframe(1, ["ITS"]))
    write_entries(tmp_path / "none", [entry])
    with RootWriter(tmp_path / "joined", None) as file:
        file.extend("ctf", {name: np.stack([value] * 2) for name, value in entry_of(timeframe(1, [])).items()})
        file.extend("o2flow_checksums", dict.fromkeys(checksums.CHECKSUM_BRANCHES, np.ones(1, "u8")))

    result = info(tmp_path / "none", tmp_path / "joined", "--verify", "--json")

    files = json.loads(result.stdout)["files"]
    assert [(each["checksums"], each["timeframes"][-1]["entry"]) for each in files] == [("none", 0), ("incomplete", 1)]
    assert result.exit_code == 1 and result.stderr.count("it has no checksums, or not for all") == 2
