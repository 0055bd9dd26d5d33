"""What the options name: files, lists, detectors, and the command that copies."""

import gzip
import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.ctf.detectors import choose_detectors
from o2flow.devices.ctf.copies import CopyCommand
from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.errors import UserError
from o2flow.io import input_lists as inputs

A, B = "run/o2_ctf_run1_a.root", "run/o2_ctf_run1_b.root"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run/o2_ctf_run1_folder.root").mkdir(parents=True)
    for name in (B, A, f"{A}.part", "run/other.root", "any name.txt", "a,b", "root_file"):
        Path(name).write_bytes(b"root\0\0\xf6\x1c")
    return tmp_path


def names(text, regex=FILE_REGEX.default, **options):
    return inputs.Inputs([text], regex, **options).names


def test_files_are_known_by_content_and_directories_by_the_pattern(folder):
    assert names("any name.txt, run,,root_file") == ["any name.txt", A, B, "root_file"]
    assert names("run", r"other.*") == names("run", r".*/other\.root") == ["run/other.root"]
    assert names("a,b") == ["a,b"]
    assert names(f"file://{folder}/root_file") == [f"{folder}/root_file"]


def test_lists_nest_and_may_begin_like_a_root_file(folder):
    Path("list.root").write_text("root_file\n# comment\n\nrun/inner\nhttps://127.0.0.1/x?a=1,2\nrun/inner\n")
    Path("run/inner").write_text("other.root\na,b\n")

    assert names("list.root") == ["root_file", "run/other.root", "a,b", "https://127.0.0.1/x?a=1,2"]


def test_a_file_is_read_once_however_it_is_named_again(folder):
    Path("symbolic").symlink_to(A)
    Path("hard").hardlink_to(B)
    Path("same run").symlink_to("run")
    Path("copy").write_bytes(Path(A).read_bytes())
    Path("list").write_text(f"{folder}/{A}\nsymbolic\nhard\nsame run\nhttps://127.0.0.1/x\n/far/x\n/far//x\ncopy")

    found = inputs.Inputs(
        [f"{B},run,https://127.0.0.1/x", "list,./list"], FILE_REGEX.default, lambda name: "/far" in name
    )

    assert found.names == [B, A, "https://127.0.0.1/x", "/far/x", "copy"]
    assert found.warnings == [f"{B} is named again, and is read once. So it is with 7 more."]
    assert inputs.Inputs(["run,copy"], FILE_REGEX.default).warnings == []


@pytest.mark.parametrize("name", ["run #2/f.root", "run # 2/f.root", "run #2 old/f #3", "#2/f.root", f"{A} #2"])
@pytest.mark.parametrize("line", ["{}", '"{}"', "{} # from a/b", "{}\t#old #2", "'{}' #x"])
def test_a_hash_may_be_part_of_a_name(folder, name, line):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(b"root\0")
    Path("list").write_text(f"#{B}\n{line.format(name)}")

    assert names("list") == [name]


@pytest.mark.parametrize("line", ["run # good", "run #", '"run" #2', "'run' # from a/b"])
def test_a_directory_may_have_a_comment(folder, line):
    Path("list").write_text(line)

    assert names("list") == [A, B]


def test_a_hash_in_a_remote_name_is_kept(folder):
    Path("list").write_text("root://127.0.0.1//run #2/f.root #good\n/far/run #2/f.root")

    assert names("list", is_copied=lambda _: True) == ["root://127.0.0.1//run #2/f.root", "/far/run #2/f.root"]


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return tmp_path_factory.mktemp("shelf")


@given(
    st.lists(st.text("ab #é日", max_size=6), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r", " # remark\n\n"]),
    st.sampled_from([("list", bytes), ("list.txt.gz", gzip.compress)]),
)
def test_a_list_gives_its_files_however_it_was_saved(shelf, stems, encoding, line_end, packing):
    files, (name, pack) = [str(shelf / f"{stem}.root") for stem in stems], packing
    for file in files:
        Path(file).write_bytes(b"root\0")
    (shelf / name).write_bytes(pack(line_end.join(files).encode(encoding)))

    assert names(str(shelf / name)) == list(dict.fromkeys(files))


def test_names_and_comments_need_not_be_utf8(folder):
    Path(name := os.fsdecode(b"caf\xe9")).write_bytes(b"root\0")
    Path("list").write_bytes(b"# \xb5m\ncaf\xe9")

    assert names("list") == [name]


@pytest.mark.parametrize(
    "text", [f"\ufeff{A}\r\n{B}", f"  {A}\t\r\r{B}\r", f"\"{A}\"\n'{B}'\n", f"{A}  # first\n  #{A}\n{B} #\n"]
)
def test_a_list_as_people_save_it(folder, text):
    Path("list").write_bytes(text.encode())

    assert names("list") == [A, B]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{A}\nabsent.root".encode(), "line 2 of the list list: cannot read absent.root: No such file"),
        (b"./list", "this list includes itself"),
        (b"# nothing", "the input names no file"),
        (b"run #2/f.root", "cannot read run #2/f.root: No such file"),
        (b"run #2", "there is no 'run #2', but a directory 'run'"),
        (b"run # 2/f.root", "there is no 'run # 2/f.root', but a directory 'run'"),
        (b"#\n" * 5000 + b"\0", "it is no text in UTF-8 or UTF-16"),
        (b"run/o2_ctf_run1_folder.root", "no file in this directory matches --ctf-file-regex"),
        (b"alien:///alice/x.root", "others need --copy-cmd"),
        (b"/dev/null", "not a regular file"),
        (b"x" * 5000, "File name too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_list_is_named(folder, content, message):
    Path("list").write_bytes(content)

    with pytest.raises(UserError, match=message):
        names("list")


def test_lists_have_limits(folder, monkeypatch):
    Path("0").write_text(A)
    for depth in range(1, 34):
        Path(f"{depth}").write_text(f"{depth - 1}\n" * 10)

    Path("long.gz").write_bytes(gzip.compress(b"absent" + b"\n" * (inputs.MAX_LIST_LINES + 1), 1))
    monkeypatch.setattr(inputs, "MAX_FILES", 1)

    assert names("31") == [A]
    with pytest.raises(UserError, match="more than the limit of 10,000,000 lines"):
        names("long.gz")
    with pytest.raises(UserError, match="more than the limit of 1 files"):
        names("run")
    with pytest.raises(UserError, match="lists may nest 32 deep"):
        names("33")


def test_a_url_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)

    with pytest.raises(UserError, match=r"cannot read root://127.0.0.1//a: .*o2flow\[remote\]"):
        names("root://me:password@127.0.0.1//a?authz=token")


def command(text, regex=None):
    return CopyCommand({"copy-cmd": text, "remote-regex": regex})


def test_what_is_copied_need_not_be_here_and_a_list_is_still_a_list(folder):
    Path("list").write_text("/alice/data/1.root\nalien:///2.root\nrun")
    by_default, everything = command("cp ?src ?dst").takes, command("cp ?src ?dst", ".*").takes

    found = names("list", is_copied=by_default)

    assert found == names("list", is_copied=everything) == ["/alice/data/1.root", "alien:///2.root", A, B]
    assert list(map(by_default, found)) == [True, True, False, False]


@given(st.text(" ;$`'\"\\\n*()&|1", min_size=1) | st.just("a ?dst ?src \\1"))
def test_a_name_stays_one_argument(name):
    assert command("cp -p ?src 'file:?dst'").arguments(name, Path("/to")) == ["cp", "-p", name, "file:/to"]


def test_a_name_is_no_option_and_a_command_may_set_variables():
    assert command("A=1,2 cp ?src ?dst").arguments("-r", Path("to")) == ["env", "A=1,2", "cp", "./-r", "to"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cp ?src", r"needs \?src and \?dst"),
        ("cp '?src ?dst", "No closing quotation"),
        ("sh -c 'cp ?src ?dst'", "gives no file name to one"),
        ("cat ?src > ?dst", "has '>', but it runs without a shell"),
        ("cp ?src ?dst && true", "has '&&'"),
        ("no-such-program ?src ?dst", "there is no program 'no-such-program'"),
    ],
)
def test_a_bad_copy_command_is_named(text, message):
    with pytest.raises(UserError, match=message):
        command(text)


@pytest.mark.parametrize(
    ("only", "skipped", "chosen"),
    [
        ("all", "none", ["ITS", "TPC"]),
        ("tpc, ITS,", "", ["ITS", "TPC"]),
        ("all", "ITS,TOF", ["TPC"]),
        ("ITS,TOF", "TOF", ["ITS"]),
    ],
)
def test_detectors_are_chosen(only, skipped, chosen):
    assert choose_detectors(only, skipped) == chosen


@pytest.mark.parametrize(
    ("only", "skipped", "message"),
    [
        ("ITS,TOF", "none", "--onlyDet TOF is not supported"),
        ("all", "TCP", "--skipDet: TCP is no detector"),
        ("ITS", "all", "leave neither ITS nor TPC"),
    ],
)
def test_bad_detectors_are_named(only, skipped, message):
    with pytest.raises(UserError, match=message):
        choose_detectors(only, skipped)
