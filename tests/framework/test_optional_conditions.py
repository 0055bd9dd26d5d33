"""Objects that a device can do without, from snapshots and from servers on the loopback interface."""

import pytest
from ccdb_server import CcdbServer

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import Absence, ConditionObject, Validity
from o2flow.framework.conditions.settings import ConditionSettings, normal_url
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME

PATH, NEEDED = "TOY/Factor", "TOY/Needed"
SPECS = [ConditionSpec("factor", PATH, optional=True), ConditionSpec("needed", NEEDED)]
# A timeframe every 100 ms, from 1000.
COUNTER = "toy counter --count 6 --configKeyValues 'HBFUtils.startTime=1000;HBFUtils.nHBFPerTF=1125'"


def sources(url, specs=SPECS, **settings):
    return Sources(ConditionSettings(normal_url(url), **settings), specs)


def contents(source, *timestamps, must_ask_server=False):
    found = [source.find(PATH, timestamp, must_ask_server) for timestamp in timestamps]
    return [None if isinstance(each, Absence) else each.content for each in found]


def store(directory, content, start, end, path=PATH):
    found = ConditionObject(content, "", Validity(start, end, start, end))
    ObjectDirectory(directory, ConditionSpec("any", path)).store(found)


def factors(bench):
    return [doubled // plain for plain, doubled in bench.sums()]


def test_a_run_does_without_what_the_snapshot_lacks_and_says_so_once(bench):
    run = bench.run(f"{COUNTER} | toy lenient | toy summer")

    assert factors(bench) == [2] * 6
    assert run.log.count(f"work/ccdb/{PATH} for 1000, and doubler does without it") == 1
    assert not any(word in run.log for word in ("dropped factor", "[WARN]", "[ERROR]"))


def test_an_object_comes_and_goes_with_its_ranges_in_a_snapshot(bench):
    store(bench.work / "ccdb", b"3", 1050, 1250)
    store(bench.work / "ccdb", b"5", 1450, 9000)

    run = bench.run(f"{COUNTER} | toy lenient | toy summer")

    assert factors(bench) == [2, 3, 3, 2, 2, 5]
    assert run.log.count("dropped factor") == 1


def test_every_lane_drops_an_object_that_the_server_no_longer_has(bench, server):
    server.upload(PATH, b"3", 0, 1150)

    run = bench.run(f"{COUNTER} | toy lenient --pipeline doubler:2 | toy summer --condition-backend {server.url}")

    assert factors(bench) == [3, 3, 2, 2, 2, 2]
    assert run.log.count("dropped factor") == 2
    assert not any(word in run.log for word in ("[WARN]", "[ERROR]"))


def test_a_run_from_the_cache_does_without_a_dead_server(bench, dead_url):
    store(bench.work / "cache", b"3", 1250, 1450)

    run = bench.run(
        f"export ALICEO2_CCDB_LOCALCACHE=cache; {COUNTER} | toy lenient | "
        f"toy summer --condition-backend {dead_url} --condition-timeout 1"
    )

    assert factors(bench) == [2, 2, 2, 3, 3, 2]
    assert run.log.count("[WARN] No server answers, so the conditions are its earlier answers") == 1
    assert "[ERROR]" not in run.log


def test_a_snapshot_without_a_time_is_taken_as_it_is(tmp_path):
    assert contents(sources(f"file://{tmp_path}", SPECS[:1]), NO_TIME) == [None]
    store(tmp_path, b"bytes", 100, 200)
    assert contents(sources(f"file://{tmp_path}", SPECS[:1]), NO_TIME) == [b"bytes"]


@pytest.mark.parametrize("pattern", ["[0-9a-f]*.root", "*.json"])
def test_a_damaged_download_is_not_absent(tmp_path, pattern):
    store(tmp_path, b"bytes", 100, 200)
    (file,) = (tmp_path / PATH).glob(pattern)
    file.write_bytes(b"junk")

    with pytest.raises(UserError, match="is missing or damaged"):
        contents(sources(f"file://{tmp_path}", SPECS[:1]), 150)


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_bytes(b"root\0"), lambda file: file.symlink_to("gone"), lambda file: file.mkdir()]
)
def test_a_snapshot_that_cannot_be_read_is_not_absent(tmp_path, spoil):
    (tmp_path / PATH).mkdir(parents=True)
    spoil(tmp_path / PATH / "snapshot.root")

    with pytest.raises(UserError, match=str(tmp_path / PATH)):
        contents(sources(f"file://{tmp_path}", SPECS[:1]), 150)


def test_an_object_that_another_device_requires_is_required(server):
    with pytest.raises(UserError, match="HTTP 404"):
        contents(sources(server.url, [*SPECS, ConditionSpec("factor", PATH)]), 1)


def test_a_server_without_the_object_is_asked_twice_for_ten_seconds_of_data(server):
    assert contents(sources(server.url), *range(1000, 21000, 100)) == [None] * 200
    assert [int(path.split("/")[-2]) for path, _ in server.requests] == [1000, 10999, 11000, 20999]


def test_an_object_is_found_from_its_first_millisecond_whatever_was_asked_before(server):
    server.upload(PATH, b"early", 3000, 20000)
    server.upload(PATH, b"late", 7000, 20000)

    for first in (1, 1000, 2999):
        assert contents(sources(server.url), first, 2999, 3000) == [None, None, b"early"]


def test_a_due_query_finds_a_new_upload(server):
    source = sources(server.url)
    assert contents(source, 5, 5) == contents(source, 5, 5, must_ask_server=True) == [None] * 2
    server.upload(PATH, b"bytes")

    assert contents(source, 5, must_ask_server=True) == contents(source, 5) == [b"bytes"]
    assert server.codes == [404, 404, 404, 404, 200]


def test_a_failing_server_is_an_error_unless_the_run_lives_on_the_cache(server, tmp_path):
    server.upload(NEEDED, b"bytes")
    without_cache, downloading, cached = (sources(server.url, cache=cache) for cache in (None, *[str(tmp_path)] * 2))
    downloading.find(NEEDED, 1)
    server.faults = [503] * 99

    for source in (without_cache, downloading):
        with pytest.raises(UserError, match=f"Unable to find object {PATH}/1: .*HTTP 503"):
            contents(source, 1)
    assert (cached.find(NEEDED, 1).content, contents(cached, 1)) == (b"bytes", [None])
    server.requests.clear()
    assert (contents(cached, 10**6), server.requests) == ([None], [])


def test_a_lost_replica_is_not_an_absent_object(server, tmp_path):
    server.upload(PATH, b"bytes")
    server.replicas = ["/TOY/Lost/1/"]

    with CcdbServer() as empty, pytest.raises(UserError, match="HTTP 404"):
        contents(sources(f"{empty.url},{server.url}", cache=str(tmp_path)), 1)


def test_every_host_is_asked_but_one_that_is_down_is_not_waited_for_again(server):
    server.upload(PATH, b"bytes", 0, 100)
    with CcdbServer() as failing, CcdbServer() as empty:
        failing.faults = [500] * 99

        assert contents(sources(f"{failing.url},{empty.url},{server.url}"), 1, 100) == [b"bytes", None]
        assert failing.codes == [500]
