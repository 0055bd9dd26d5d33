import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.framework.declaring.config_files import MAX_BYTES, read_config_file

KEYS = {"Vertexer.phiCut": "0.5", "Vertexer.isOn": "true", "Tracker.errors[0]": "1e-06"}

names = st.text("abcXYZ_09", min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ini", "[Vertexer]\nphiCut=0.5\nisOn=true\n[Tracker]\nerrors[0]=1e-06"),
        (
            "a.INI",
            "\ufeff; cuts\r\n[ Vertexer ]\r\nphiCut = 0.5 # rad\r\n"
            '\r\n  isOn: "true"\r\n[Tracker]\r\nerrors[0]=1e-06\r\n',
        ),
        ("a.json", '{"Vertexer": {"phiCut": 0.5, "isOn": true}, "Tracker": {"errors": [1e-6]}}'),
        ("a.json", '\ufeff{"Vertexer": {"phiCut": "0.5", "isOn": "true"}, "Tracker.errors[0]": "1e-06"}'),
    ],
)
def test_a_file_as_users_save_it_gives_the_same_keys(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())

    assert read_config_file(str(tmp_path / name)) == KEYS


def test_nan_is_left_for_the_owner_of_the_key_to_refuse(tmp_path):
    (tmp_path / "a.json").write_text('{"Vertexer": {"phiCut": NaN}}')

    assert read_config_file(str(tmp_path / "a.json")) == {"Vertexer.phiCut": "NaN"}


@given(st.dictionaries(names, st.dictionaries(names, names, max_size=3), max_size=3))
def test_ini_and_json_agree(tmp_path_factory, groups):
    ini, other = tmp_path_factory.getbasetemp() / "same.ini", tmp_path_factory.getbasetemp() / "same.json"
    lines = [line for group, keys in groups.items() for line in (f"[{group}]", *map("=".join, keys.items()))]
    ini.write_text("\n".join(lines))
    other.write_text(json.dumps(groups))

    expected = {f"{group}.{key}": value for group, keys in groups.items() for key, value in keys.items()}
    assert read_config_file(str(ini)) == read_config_file(str(other)) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ini", b"phiCut=1", "no section headers"),
        ("a.ini", b"[G]\nk=1\nk=2", "option 'k' in section 'G' already exists"),
        ("a.ini", "[G]\nk=1".encode("utf-16"), "not UTF-8"),
        ("a.json", b'{"G": {"k": 1, "k": 2}}', "gives k twice"),
        ("a.json", b'{"G": {"k": 1,}}', "line 1 column 1[45]"),
        ("a.json", b"[1]", "must hold an object"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b" " * (MAX_BYTES + 1), "longer than the limit"),
        ("a.toml", b"", "must end in .ini or .json"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(UserError, match=f"cannot read .*{name}: .*{cause}"):
        read_config_file(str(tmp_path / name))


def test_an_empty_file_and_a_time_in_seconds_get_a_warning(bench):
    (bench.work / "empty.ini").touch()

    log = bench.run("toy counter --configFile empty.ini --configKeyValues HBFUtils.startTime=1700000000 --run").log

    assert "empty.ini has no keys" in log
    assert "If it is meant in seconds" in log
