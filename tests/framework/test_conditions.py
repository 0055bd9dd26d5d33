import re

import pytest
import uproot

from o2flow.errors import UserError
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.io.root.cursor import text_bytes
from o2flow.io.root.writer import RootWriter
from o2flow.messages.headers import NO_TIME

PIPE = "toy counter --count 5 | toy calibrated | toy summer"
FACTOR = ConditionSpec("factor", "TOY/Factor")


def store(directory, path, content):
    (directory / path).mkdir(parents=True)
    (directory / path / "snapshot.root").write_bytes(content)


@pytest.mark.parametrize(
    ("directory", "pipe"),
    [
        ("ccdb", PIPE),
        ("cache", f"export ALICEO2_CCDB_LOCALCACHE=cache; {PIPE}"),
        ("named", f"export ALICEO2_CCDB_LOCALCACHE=cache; {PIPE} --condition-backend file://../work/named"),
    ],
)
def test_an_object_travels_once(bench, directory, pipe):
    store(bench.work / directory, "TOY/Factor", bytes(300_000))

    run = bench.run(pipe)

    assert run.code == 0, run.log
    assert run.log.count("got factor of 300000 bytes") == 1


def test_a_missing_object_is_reported_with_its_place_and_the_hint(bench):
    store(bench.work / "ccdb", "TOY/OldFactor", b"2")

    run = bench.run(PIPE)

    assert run.code == 1
    assert re.search(r"\[FATAL\] Unable to find object TOY/Factor/\d+: .*work/ccdb/TOY/Factor/snapshot.root", run.log)
    assert "The old factor is of no use." in run.log
    assert bench.files() == ["ccdb"]


def test_an_object_that_its_consumer_refuses_is_named(bench):
    store(bench.work / "ccdb", "TOY/Factor", b"garbage")

    assert "TOY/Factor/snapshot.root: that is no factor" in bench.run(PIPE).log


def test_validity_includes_its_start_and_excludes_its_end(tmp_path):
    store(tmp_path, FACTOR.path, b"")
    with RootWriter(path := tmp_path / FACTOR.path / "snapshot.root", None) as file:
        texts = map(text_bytes, ("Valid-From", "100", "Valid-Until", "200"))
        file.store("ccdb_meta", "map<string,string>", (2).to_bytes(4) + b"".join(texts))
    factor = ObjectDirectory(tmp_path, FACTOR)

    for timestamp in (100, 199, NO_TIME):
        assert factor.find(timestamp).content == path.read_bytes()
    for timestamp in (99, 200):
        with pytest.raises(UserError, match=f"Unable to find object TOY/Factor/{timestamp}: .* from 100 until 200"):
            factor.find(timestamp)


def test_a_file_without_metadata_is_always_valid(tmp_path):
    store(tmp_path, FACTOR.path, b"")
    uproot.recreate(tmp_path / FACTOR.path / "snapshot.root").close()

    assert ObjectDirectory(tmp_path, FACTOR).find(12345).validity.valid_until > 2**60


def test_a_cut_file_is_named(tmp_path):
    store(tmp_path, FACTOR.path, b"root\0\0")

    with pytest.raises(UserError, match=r"snapshot\.root: the file is cut short"):
        ObjectDirectory(tmp_path, FACTOR).find(12345)
