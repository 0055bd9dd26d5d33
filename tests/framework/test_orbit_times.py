"""Conditions are looked up at the time of a timeframe's first orbit."""

import pytest

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import RUN_RECORD_PATH, Absence, query_of
from o2flow.framework.conditions.settings import ConditionSettings, check_settings_apply, make_condition_settings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec, DeviceSpec
from o2flow.io.conditions.orbit_reset import ORBIT_RESET, write_orbit_reset
from o2flow.messages.headers import NO_TIME, Timing

PATH = "TOY/Factor"
SPECS = (ConditionSpec("factor", PATH, optional=True),)
RESET, ORBIT, TIME = 1_700_000_000_000_400, 3_000_000_000, 1_700_266_773_790  # 88.924596 µs an orbit, rounded up


def clock(folder, tolerance=5000):
    return Sources(ConditionSettings(f"file://{folder}", time_tolerance=tolerance), SPECS).clock


@pytest.mark.parametrize(
    ("creation", "tolerance", "expected"),
    [
        (TIME + 5000, 5000, TIME),
        (TIME - 5000, 5000, TIME),
        (TIME + 5001, 5000, TIME + 5001),
        (TIME + 5001, 9000, TIME),
        (TIME + 1, -1, TIME + 1),
        (NO_TIME, 5000, NO_TIME),
    ],
)
def test_the_creation_time_stands_in_only_where_it_disagrees(tmp_path, creation, tolerance, expected):
    assert clock(tmp_path, tolerance).time_of(Timing(0, ORBIT, 0, creation)) == creation
    write_orbit_reset(tmp_path, RESET)

    assert clock(tmp_path, tolerance).time_of(Timing(0, ORBIT, 0, creation)) == expected


def test_a_disagreement_is_told_once_and_a_damaged_reset_is_an_error(tmp_path, caplog):
    write_orbit_reset(tmp_path, RESET)
    orbits = clock(tmp_path)

    assert [orbits.orbit_reset(Timing(0, orbit, 0, TIME)) for orbit in (1, ORBIT, 2)] == [None, RESET, None]
    assert caplog.text.count("get the conditions of their creation time") == 1
    ORBIT_RESET.file_in(tmp_path).write_text("junk")
    with pytest.raises(UserError, match=f"{tmp_path}: cannot read .*OrbitReset: it is not a ROOT file"):
        clock(tmp_path).time_of(Timing(0, ORBIT, 0, TIME))


def test_a_device_gets_what_it_demands_for_the_orbits_time_and_nothing_else(bench, server, tmp_path):
    write_orbit_reset(tmp_path, 3_000_000)
    server.upload(ORBIT_RESET.path, ORBIT_RESET.file_in(tmp_path).read_bytes(), Cache_Valid_Until=9000)
    for factor, start, end in (b"9", 0, 3000), (b"3", 3000, 3450), (b"5", 3450, 9000):
        server.upload(PATH, factor, start, end, Cache_Valid_Until=end)

    run = bench.run(  # a timeframe every 100 ms, created from 1000
        "toy counter --count 6 --configKeyValues 'HBFUtils.startTime=1000;HBFUtils.nHBFPerTF=1125' | toy demanding | "
        f"DPL_CONDITION_BACKEND={server.url} toy summer"
    )

    assert [doubled // plain for plain, doubled in bench.sums()] == [2, 3, 2, 3, 2, 5]
    assert [path for path, _ in server.requests] == [f"/{ORBIT_RESET.path}/1000/", f"/{PATH}/3101/", f"/{PATH}/3501/"]
    assert run.log.count("orbit reset 3000000") == 6


def test_data_without_a_time_does_without_an_optional_object_on_demand(server, caplog):
    server.upload(PATH, b"bytes")
    sources = Sources(ConditionSettings(server.url), [ConditionSpec("factor", PATH, optional=True, on_demand=True)])

    assert (type(sources.find(PATH, NO_TIME)), server.requests) == (Absence, [])
    assert f"no time, by which to choose its {PATH}" in caplog.text
    needed = ConditionSpec("factor", PATH, optional=True, on_demand=True, needs_time=True)
    with pytest.raises(UserError, match="time"):
        Sources(ConditionSettings(server.url), [needed]).find(PATH, NO_TIME)


def test_runs_at_the_same_time_get_their_own_records_also_from_the_cache(server, dead_url, tmp_path):
    for run in 7, 8:
        server.upload(RUN_RECORD_PATH, b"%d" % run, runNumber=run)

    sources = Sources(ConditionSettings(server.url, cache=str(tmp_path)), [ConditionSpec("run", RUN_RECORD_PATH)])
    assert [sources.find(query_of(RUN_RECORD_PATH, run), 5).content for run in (7, 8, 7)] == [b"7", b"8", b"7"]
    sources = Sources(ConditionSettings(dead_url, cache=str(tmp_path)), [ConditionSpec("run", RUN_RECORD_PATH)])
    assert [sources.find(query_of(RUN_RECORD_PATH, run), 5).content for run in (7, 8)] == [b"7", b"8"]


def test_settings_for_other_detectors_and_for_servers_are_idle_but_a_slip_is_an_error():
    def idle(paths):
        given = {"condition-backend": "file://here", "condition-not-after": 5, "condition-remap": f"file://a={paths}"}
        return check_settings_apply(make_condition_settings(given), [DeviceSpec("device", "", conditions=SPECS)])

    assert idle(f"{PATH},MFT/Factor,{ORBIT_RESET.path}") == ["--condition-not-after", "--condition-remap MFT/Factor"]
    with pytest.raises(UserError, match=f"Did you mean {PATH}"):
        idle("TOY/Facto")


def test_a_back_end_whose_required_objects_are_all_remapped_still_serves_those_on_demand():
    specs = [ConditionSpec("a", "A"), ConditionSpec("b", "B", optional=True), ConditionSpec("c", "C", None, True, True)]

    urls = ConditionSettings("file://main", {"A": "file://other"}).urls_of(specs)

    assert urls == {"C": "file://main"} | dict.fromkeys(["A", "B", ORBIT_RESET.path], "file://other")
