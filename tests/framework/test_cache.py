"""The cache of conditions never hides a run's own object."""

import json
import os
import shutil
from pathlib import Path

import pytest

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import now_ms
from o2flow.framework.conditions.settings import ConditionSettings, normal_url
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME

PATH, HOUR, ENDLESS = "TOY/Factor", 3_600_000, 9_999_999_999_999
EARLY, OWN, LATE = (1_700_000_000_000 + day * 24 * HOUR for day in range(3))


@pytest.fixture
def ask(server, dead_url, tmp_path):
    """Each call is a run of its own."""

    def contents(source, *timestamps):
        url = {"server": server.url, "dead server": dead_url, "folder": f"file://{tmp_path}"}[source]
        sources = Sources(ConditionSettings(normal_url(url), cache=str(tmp_path)), [ConditionSpec("factor", PATH)])
        return [sources.find(PATH, timestamp).content for timestamp in timestamps]

    server.upload(PATH, b"default", 1, ENDLESS)
    server.upload(PATH, b"own", OWN, OWN + HOUR)
    return contents


@pytest.mark.parametrize("order", [(EARLY, OWN, LATE), (OWN, LATE, EARLY), (LATE, EARLY, OWN)])
def test_each_run_gets_its_own_object_in_any_order_with_and_without_the_server(ask, order):
    expected = [b"own" if time == OWN else b"default" for time in order]

    assert [ask("server", time)[0] for time in order] == expected
    assert ask("server", *order) == ask("folder", *order) == ask("dead server", *order) == expected


@pytest.mark.parametrize("source", ["folder", "dead server"])
def test_without_the_server_a_time_that_it_was_never_asked_for_is_an_error(ask, source):
    ask("server", EARLY)
    ask("server", LATE)
    ask("server", OWN - 5000)

    assert ask(source, EARLY + 9999, OWN - 1) == [b"default"] * 2
    with pytest.raises(UserError, match="only from .* another object may hold" if source == "folder" else "refused"):
        ask(source, OWN)


def test_a_later_upload_wins_over_what_the_server_had_promised(ask, server):
    server.upload(PATH, b"promised", 1, ENDLESS, Cache_Valid_Until=ENDLESS)
    assert ask("server", EARLY) == ask("folder", LATE) == [b"promised"]
    with pytest.raises(UserError, match="another object may hold"):
        ask("folder", now_ms() + HOUR)

    server.upload(PATH, b"later", LATE, LATE + HOUR)
    assert ask("server", LATE) == ask("folder", LATE) == [b"later"]
    server.upload(PATH, b"for all", 0, ENDLESS)
    assert ask("server", LATE) == ask("folder", LATE) == [b"for all"]


def test_a_long_run_leaves_one_record_and_downloads_once(ask, server, tmp_path):
    times = range(EARLY, EARLY + 60_000, 3000)
    ask("server", *times)

    assert ask("folder", *times) == [b"default"] * len(times)
    assert (len(list((tmp_path / PATH).glob("*.json"))), server.codes.count(200)) == (1, 1)


def test_a_snapshot_in_the_cache_serves_only_where_the_server_has_nothing(ask, server, tmp_path):
    (tmp_path / PATH).mkdir(parents=True)
    (tmp_path / PATH / "snapshot.root").write_text("by hand")
    del server.uploads[0]

    assert ask("server", EARLY, OWN, LATE) == ask("folder", EARLY, OWN, LATE) == [b"by hand", b"own", b"by hand"]


def test_data_without_a_time_takes_the_only_object_and_none_of_several(ask):
    ask("server", EARLY, LATE)
    assert ask("folder", NO_TIME) == [b"default"]

    ask("server", OWN)
    with pytest.raises(UserError, match=r"the data has no time, and .* has 2 objects"):
        ask("folder", NO_TIME)


def test_a_changed_record_or_object_is_noticed_and_not_passed_over(ask, tmp_path):
    ask("server", EARLY, OWN)
    record = next(file for file in (tmp_path / PATH).glob("*.json") if str(OWN + HOUR) in file.read_text())
    content = tmp_path / PATH / f"{json.loads(record.read_text())['sha256']}.root"

    for file, old, new in ((record, str(OWN + HOUR), str(OWN + HOUR + 1)), (content, "own", "owl")):
        file.write_text((sound := file.read_text()).replace(old, new))
        with pytest.raises(UserError, match="is missing or damaged"):
            ask("folder", OWN)
        file.write_text(sound)


def test_a_cache_of_0_2_0_serves_as_a_snapshot_but_not_for_newer_data(ask, server, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/release-0.2.0/cache", tmp_path / PATH)
    for file in (tmp_path / PATH).glob("*.json"):
        os.utime(file, (0, (LATE + (str(ENDLESS) in file.read_text())) / 1000))

    assert ask("folder", EARLY, OWN, OWN + HOUR) == [b"default", b"own", b"default"]
    with pytest.raises(UserError, match="another object may hold"):
        ask("folder", LATE + HOUR)
    assert (ask("server", OWN), server.codes[0]) == ([b"own"], 304)


def test_a_cache_of_0_2_0_does_not_serve_beyond_the_limit_that_its_server_gave(ask, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/release-0.2.0/cache", tmp_path / PATH)
    for file in (tmp_path / PATH).glob("*.json"):
        record = json.loads(file.read_text())
        if record["validity"]["valid_until"] == ENDLESS:
            record["validity"] |= {"good_from": EARLY, "good_until": OWN}
            file.write_text(json.dumps(record))
        else:
            file.unlink()

    assert ask("folder", EARLY, OWN - 1) == [b"default"] * 2
    for times in ([OWN], [EARLY, OWN], [EARLY - 1]):
        with pytest.raises(UserError, match="another object may hold"):
            ask("folder", *times)
