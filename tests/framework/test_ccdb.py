"""Conditions over HTTP, from servers on the loopback interface."""

import re

import pytest
from ccdb_server import CcdbServer

from o2flow.errors import UserError
from o2flow.framework.conditions import http
from o2flow.framework.conditions.settings import ConditionSettings, normal_url
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec

PATH, FIRST_ASKED = "TOY/Factor", "CTP/Calib/OrbitReset"
# A timeframe every 100 ms, from 1000.
TIMES = "--configKeyValues 'HBFUtils.startTime=1000;HBFUtils.nHBFPerTF=1125'"


def contents(url, *timestamps, **settings):
    sources = Sources(ConditionSettings(normal_url(url), **settings), [ConditionSpec("factor", PATH)])
    return [sources.find(PATH, timestamp).content for timestamp in timestamps]


def change_the_factor_at_timeframe_5(server):
    server.upload(PATH, b"2", 0, 1450, Cache_Valid_From=0, Cache_Valid_Until=1450)
    server.upload(PATH, b"5", 1450, 9000, Cache_Valid_From=1450, Cache_Valid_Until=9000)


def test_an_object_is_fetched_once_for_each_range_and_replaced_in_every_lane(bench, server):
    change_the_factor_at_timeframe_5(server)

    run = bench.run(
        f"toy counter --count 10 {TIMES} | toy calibrated --pipeline doubler:2 |"
        f"toy summer --condition-backend {server.url}/"
    )

    assert run.code == 0, run.log
    assert [doubled // plain for plain, doubled in bench.sums()] == [2] * 5 + [5] * 5
    assert server.codes_of(PATH) == [200, 200]
    assert run.log.count("got factor") == 4
    assert re.search(
        rf"ccdb reads {server.url}/{PATH}/1450/upload-1 for 1\d+ \(download, agent_id: \S+-\d+-\w{{6}}\), ", run.log
    )


def test_timeframes_in_flight_finish_before_their_object_is_replaced(bench, server):
    change_the_factor_at_timeframe_5(server)

    run = bench.run(
        f"toy counter --count 10 {TIMES} | toy calibrated-overlapper --pause 0.1 |"
        f"toy summer --condition-backend {server.url}"
    )

    in_hand = run.numbers(r"(\d+) in hand now")
    assert in_hand[4] > in_hand[5] == 1
    assert [doubled // plain for plain, doubled in bench.sums()] == [2] * 5 + [5] * 5


def test_a_server_is_asked_again_every_so_many_timeframes(bench, server):
    server.upload(PATH, b"2", Cache_Valid_Until=9000)

    run = bench.run(
        f"toy counter --count 7 {TIMES} | toy calibrated --condition-backend {server.url} --condition-tf-per-query 3"
    )

    assert server.codes_of(PATH) == [200, 304, 304]
    assert run.log.count("got factor") == 1


def test_without_cache_valid_until_each_timeframe_is_asked_for_and_those_in_flight_go_on(bench, server):
    server.upload(PATH, b"2")
    server.upload(PATH, b"5", 1650, 1750)

    run = bench.run(
        f"toy counter --count 10 {TIMES} | toy calibrated-overlapper --pause 0.1 |"
        f"toy summer --condition-backend {server.url}"
    )

    assert [doubled // plain for plain, doubled in bench.sums()] == [2] * 7 + [5] + [2] * 2
    assert len(server.codes_of(PATH)) == 10
    assert max(run.numbers(r"(\d+) in hand now")) > 1


def test_data_without_a_time_gets_nothing_from_a_server(bench, server):
    server.upload(PATH, b"2")

    run = bench.run(f"toy counter | toy calibrated | toy summer --condition-backend {server.url}")

    assert (run.code, server.requests, bench.files()) == (1, [], [])
    assert re.search("the data has no time, .* HBFUtils.startTime=", run.log)


def test_a_start_time_in_seconds_is_refused(bench):
    run = bench.run("toy counter --configKeyValues HBFUtils.startTime=1700000000")

    assert (run.code, "append 000" in run.log) == (1, True)


def test_a_silent_server_gives_o2s_report(bench, server):
    server.faults = ["silence"] * 9

    run = bench.run(f"toy counter {TIMES} | toy calibrated --condition-backend {server.url} --condition-timeout 1")

    assert run.code == 1
    assert [line for line in re.findall(r"ccdb-backend\]: \[[\d:]+\](.*)", run.log) if "[WARN]" not in line] == [
        "[ERROR] CCDBDownloader CURL transfer error - Timeout was reached",
        f"[ERROR] CcdbDownloader finished transfer {server.url}/{FIRST_ASKED} for 1000 "
        f"(agent_id: {server.requests[0][1]['User-Agent']}) with http code: 0",
        f"[ERROR] File {FIRST_ASKED} could not be retrieved. No more hosts to try.",
        f"[FATAL] Unable to find object {FIRST_ASKED}/1000: {server.url}: Timeout was reached",
    ]
    assert "SEVERE: Device internal-dpl-ccdb-backend" in run.log


def test_validity_includes_its_start_and_excludes_its_end(server):
    server.upload(PATH, b"old", 100, 200, Cache_Valid_Until=200)
    server.upload(PATH, b"new", 200, 300, Cache_Valid_Until=300)

    assert contents(server.url, 100, 199, 200, 150, 299) == [b"old", b"old", b"new", b"old", b"new"]
    assert [path for path, _ in server.requests] == [f"/{PATH}/100/", f"/{PATH}/200/"]
    with pytest.raises(UserError, match=f"Unable to find object {PATH}/300: .*HTTP 404"):
        contents(server.url, 300)
    assert len(server.requests) == 3


def test_a_newer_upload_inside_an_older_range_is_found(server):
    server.upload(PATH, b"wide", 0, 1000, Cache_Valid_Until=150)
    server.upload(PATH, b"patch", 200, 300)

    assert contents(server.url, 100, 149, 150, 250) == [b"wide", b"wide", b"wide", b"patch"]
    assert server.codes == [200, 304, 200]


def test_upload_bounds_freeze_the_conditions_also_in_the_cache(server, tmp_path):
    server.upload(PATH, b"then", created=10)
    server.upload(PATH, b"now", created=20)

    assert contents(server.url, 1, cache=str(tmp_path)) == [b"now"]
    assert contents(server.url, 1, cache=str(tmp_path), not_after=15) == [b"then"]
    with pytest.raises(UserError, match="404"):
        contents(server.url, 1, not_before=25)


def test_replicas_are_tried_in_turn_and_the_redirects_headers_are_kept(server, dead_url, tmp_path):
    (tmp_path / "secret").write_text("local")
    server.upload(PATH, b"bytes", 0, 100, Cache_Valid_Until=100)
    server.upload(PATH, b"later", 100, 200)
    server.replicas = ["alien:///grid", f"file://{tmp_path}/secret", f"{dead_url}{{}}", "{}"]

    assert contents(server.url, 1, 99, 100) == [b"bytes", b"bytes", b"later"]
    assert server.codes == [303, 200, 303, 200]


@pytest.mark.parametrize(("replica", "cause"), [("alien:///grid", "need the grid"), (f"/{PATH}/1/", "16 redirects")])
def test_a_redirect_that_leads_nowhere_is_named(server, replica, cause):
    server.upload(PATH, b"bytes")
    server.replicas = [replica]

    with pytest.raises(UserError, match=cause):
        contents(server.url, 1)


def test_passing_faults_are_retried(server):
    server.upload(PATH, b"bytes")
    server.faults = [503, "silence", "cut", 429]

    assert contents(server.url, 1, seconds_of_silence=0.5) == [b"bytes"]


def test_hosts_are_tried_in_turn_and_a_failing_one_goes_last(server, dead_url):
    with CcdbServer() as failing, CcdbServer() as empty:
        failing.faults = [500] * 9
        server.upload(PATH, b"old", 0, 100)
        server.upload(PATH, b"new", 100, 200)

        assert contents(f"{dead_url};{failing.url},{empty.url},{server.url}", 1, 100) == [b"old", b"new"]
        assert (failing.codes, empty.codes) == ([500], [404, 404])


def test_a_reply_that_trickles_meets_the_deadline_and_leaves_time_for_the_next_host(server):
    with CcdbServer() as slow:
        slow.faults = ["trickle"]
        server.upload(PATH, b"bytes")

        assert contents(f"{slow.url},{server.url}", 1, seconds_per_object=3) == [b"bytes"]


def test_a_dead_server_is_given_up(server, dead_url):
    with pytest.raises(UserError, match=f"Unable to find object {PATH}/7: {dead_url}: Connection refused"):
        contents(dead_url, 7)


def test_an_object_past_the_size_limit_or_with_a_bad_header_is_refused(server, monkeypatch):
    monkeypatch.setattr(http, "MAX_OBJECT_BYTES", 4)
    server.upload(PATH, b"bytes", 0, 10)
    server.upload(PATH, b"ok", 10, 20, Cache_Valid_Until="soon")

    for timestamp, cause in ((1, "over the limit of 4 bytes"), (10, "its Cache-Valid-Until is 'soon'")):
        with pytest.raises(UserError, match=cause):
            contents(server.url, timestamp)


def test_the_cache_serves_later_runs_but_only_where_it_is_valid(server, dead_url, tmp_path):
    server.upload(PATH, b"old", 100, 200)
    server.upload(PATH, b"new", 200, 300)
    contents(server.url, 100, 200, cache=str(tmp_path))

    assert (
        contents(dead_url, 250, 150, cache=str(tmp_path))
        == contents(f"file://{tmp_path}", 250, 150)
        == [b"new", b"old"]
    )
    assert (tmp_path / PATH / "snapshot.root").read_bytes() == b"old"
    for url in (dead_url, f"file://{tmp_path}"):
        with pytest.raises(UserError, match=f"Unable to find object {PATH}/300"):
            contents(url, 300, cache=str(tmp_path))


@pytest.mark.parametrize("pattern", ["[0-9a-f]*.root", "*.json"])
def test_a_damaged_cache_is_filled_again(server, tmp_path, pattern):
    server.upload(PATH, b"bytes", Cache_Valid_Until=9)
    contents(server.url, 1, cache=str(tmp_path))
    (file,) = (tmp_path / PATH).glob(pattern)
    file.write_bytes(b"junk")

    assert contents(server.url, 1, cache=str(tmp_path)) == contents(server.url, 1, cache=str(tmp_path)) == [b"bytes"]
    assert server.codes == [200, 200, 304]
    assert contents(f"file://{tmp_path}", 1) == [b"bytes"]


def test_a_cache_that_cannot_be_written_does_no_harm(server, tmp_path):
    server.upload(PATH, b"bytes")
    (tmp_path / "file").touch()

    assert contents(server.url, 1, cache=str(tmp_path / "file")) == [b"bytes"]


def test_a_remapped_path_comes_from_elsewhere(server, tmp_path):
    server.upload(PATH, b"remote")

    assert contents(f"file://{tmp_path}", 1, remapped={PATH: server.url}) == [b"remote"]
