"""--max-restarts and --resume."""

import json
import re
import shutil

import pytest

LARGE = 100_000
REPORT = "--report ../report.json"


def sums(count, size=10, factor=2, without=()):
    return [[n * size, factor * n * size] for n in range(1, count + 1) if n - 1 not in without]


@pytest.mark.parametrize(("size", "lanes"), [(10, 1), (LARGE, 1), (LARGE, 2)])
def test_two_dead_neighbours_are_restarted_and_each_timeframe_is_written_once(bench, size, lanes):
    run = bench.run(
        f"toy counter --count 30 --size {size} --in-place | toy doubler --fault 'kill@7! segfault@20! bug@end!' |"
        f"toy quadrupler --fault 'abort@init! kill@6!' --pause 0.01 | "
        f"toy late-summer --max-restarts 3 --pipeline doubler:{lanes} {REPORT}"
    )

    assert run.code == 0, run.log
    assert bench.sums() == sums(30, size, factor=4)
    assert len(bench.report()["recovered_failures"]) >= 5
    assert bench.report()["timeframes"] == {"read": 30, "written": 30, "dropped": 0, "lost": 0}
    assert bench.files() == ["sums.json"]


def test_a_hung_device_and_the_conditions_device_are_restarted_too(bench):
    (bench.work / "ccdb/TOY/Factor").mkdir(parents=True)
    (bench.work / "ccdb/TOY/Factor/snapshot.root").write_text("3")
    run = bench.start(
        "toy counter --count 9 | toy calibrated --fault block@4! | toy summer --max-restarts 1 --stall-timeout 4"
    )
    run.wait_for_log("blocked")

    run.device("internal-dpl-ccdb-backend").kill()

    assert run.finish().code == 0, run.log
    assert bench.sums() == sums(9, factor=3)
    assert re.findall(r"Recovered from: (\S+)", run.log) == ["internal-dpl-ccdb-backend", "doubler"]


def test_a_timeframe_that_kills_twice_is_set_aside_in_a_file_that_replays_it(bench):
    run = bench.run(
        f"toy counter --count 8 --size {LARGE} | toy doubler --fault segfault@3 | toy quadrupler |"
        f"toy late-summer --max-restarts 2 {REPORT}"
    )

    assert run.code == 0, run.log
    assert bench.sums() == sums(8, LARGE, factor=4, without=[3])
    assert run.log.endswith("[ERROR] Timeframes: 8 read, 7 written, 1 dropped\n")
    assert "Some Lifetime::Timeframe data got dropped starting at 3" in run.log
    (file,) = [name for name in bench.files() if name.startswith("set-aside_doubler_tf3_")]
    (drop,) = bench.report()["dropped"]
    assert drop["tf_counter"] == 3 and file in drop["reason"]

    replay = f"o2flow-timeframe-reader-workflow --infile {file} | toy doubler"
    assert bench.run(f"{replay} --fault segfault@3").code == 139
    assert bench.run(f"{replay} | toy summer").code == 0
    assert [(row["timing"][:2], row["sums"]) for row in bench.rows()] == [([3, 384], [4 * LARGE, 8 * LARGE])]


@pytest.mark.parametrize(
    ("doubler", "summer", "reason"),
    [
        ("--fault bug@1", "", "doubler is not restarted: it has used up --max-restarts 1"),
        ("--fault bad-input@init", "", "doubler is not restarted: its error lies in no timeframe"),
        ("", "--fault kill@1", "summer is not restarted: readers, writers"),
    ],
)
def test_what_a_restart_cannot_mend_fails_the_run(bench, doubler, summer, reason):
    run = bench.run(f"toy counter | toy doubler {doubler} | toy summer {summer} --max-restarts 1")

    assert run.code != 0
    assert reason in run.log
    assert bench.files() == []


def test_a_killed_run_is_resumed_without_redoing_finished_timeframes(bench):
    pipe = f"toy counter --count 20 --size {LARGE} | toy doubler | toy summer --fault block@12! --resume {REPORT}"
    killed = bench.start(pipe)
    killed.wait_for_log("blocked")
    assert "Another run is using o2flow-checkpoint" in bench.run(pipe).log
    killed.device("summer").parent().kill()
    killed.finish()
    assert bench.files() == ["o2flow-checkpoint"]
    journal = bench.work / "o2flow-checkpoint/summer.journal.o2tf"
    journal.write_bytes(journal.read_bytes()[:-5] + b"torn!")

    run = bench.run(f"{pipe} --pipeline doubler:2")

    assert run.code == 0, run.log
    assert run.numbers(r"made (\d+)") == sorted(run.numbers(r"doubling (\d+)")) == list(range(11, 20))
    assert bench.sums() == sums(20, LARGE)
    assert bench.report()["timeframes"] == {"read": 20, "written": 20, "dropped": 0, "lost": 0}
    assert bench.files() == ["sums.json"]


def test_a_resumed_run_removes_the_partial_output_of_a_job_that_was_killed_as_a_whole(bench):
    pipe = "toy counter | toy doubler | toy summer --fault block@1! --resume"
    killed = bench.start(pipe)
    killed.wait_for_log("blocked")
    driver = killed.device("summer").parent()
    driver.suspend()
    for process in (*driver.children(), driver):
        process.kill()
    killed.finish()
    assert len(list(bench.work.glob(".*.partial"))) == 1
    (sockets,) = bench.temporary.iterdir()
    shutil.rmtree(sockets)

    assert bench.run(pipe).code == 0
    assert bench.files() == ["sums.json"]


def test_two_writers_resume_from_the_slower_and_keep_an_earlier_drop(bench):
    pipe = (
        "toy counter --count 40 | toy doubler --fault bug@1 | toy summer --fault kill@9! |"
        "o2flow-timeframe-writer-workflow --resume --checkpoint-dir ../kept --max-restarts 2"
    )
    assert "The same command goes on from the checkpoint in ../kept." in bench.run(pipe).log

    run = bench.run(pipe)

    assert run.code == 0, run.log
    assert bench.sums() == sums(40, without=[1])
    assert "At timeframe-writer: 40 read, 39 written, 1 dropped" in run.log
    assert "Timeslice 1 (tfCounter 1) is dropped: it has killed doubler twice" in run.log
    assert not (bench.root / "kept").exists()


def test_a_checkpoint_serves_only_the_same_settings_and_input(bench):
    pipe = "toy counter --count 9 --infile ../input {} | toy doubler | toy summer --fault kill@4! --resume"
    (bench.root / "input").write_text("one")
    assert bench.run(pipe.replace("../input", "misspelt").format("")).code == 1
    assert bench.files() == []
    assert bench.run(pipe.format("")).code == 137

    assert "Cannot resume: counter's --size was 10, and is now 11." in bench.run(pipe.format("--size 11")).log
    (bench.root / "input").write_text("other")
    assert "Cannot resume: the size of ../input was 3, and is now 5." in bench.run(pipe.format("")).log
    assert bench.files() == ["o2flow-checkpoint"]


def test_a_checkpoint_serves_only_the_same_release(bench):
    pipe = "toy counter | toy doubler | toy summer --fault kill@1! --resume"
    bench.run(pipe)
    file = bench.work / "o2flow-checkpoint/checkpoint.json"
    stored = json.loads(file.read_text())
    del stored["facts"]["o2flow's version"]

    for version, facts, named in ((2, {"o2flow's version": "0.1.9"}, "0.1.9, and is now"), (1, {}, "0.2.0 or older")):
        file.write_text(json.dumps({"version": version, "facts": stored["facts"] | facts}))
        run = bench.run(pipe)
        assert (run.code, bench.files()) == (1, ["o2flow-checkpoint"])
        assert f"Cannot resume: o2flow's version was {named}" in run.log


def test_a_checkpoint_serves_only_the_same_snapshot(bench):
    pipe = "toy counter --count 5 | toy calibrated | toy summer --fault kill@2! --resume"
    (snapshot := bench.work / "ccdb/TOY/Factor/snapshot.root").parent.mkdir(parents=True)
    snapshot.write_text("3")
    bench.run(pipe)

    snapshot.write_text("5")
    assert "Cannot resume: the conditions object TOY/Factor has changed" in bench.run(pipe).log
    snapshot.write_text("3")
    assert bench.run(pipe).code == 0
    assert (bench.sums(), bench.files()) == (sums(5, factor=3), ["ccdb", "sums.json"])


def test_only_a_servers_change_for_finished_timeframes_stops_a_resumption(bench, server):
    """A timeframe every 100 ms, from 1000. The first three are finished."""
    pipe = (
        "toy counter --count 6 --configKeyValues 'HBFUtils.startTime=1000;HBFUtils.nHBFPerTF=1125' | toy calibrated | "
        f"toy summer --fault kill@3! --resume --condition-backend {server.url}"
    )
    server.upload("TOY/Factor", b"3")
    bench.run(pipe)

    server.upload("TOY/Factor", b"5", 1050, 1150)
    assert "Cannot resume: the conditions object TOY/Factor at 1101 has changed" in bench.run(pipe).log
    server.uploads.pop()
    server.upload("TOY/Factor", b"5", 1250)
    assert bench.run(pipe).code == 0
    assert [doubled // plain for plain, doubled in bench.sums()] == [3, 3, 3, 5, 5, 5]


def test_a_checkpoint_leaves_the_users_files_in_its_folder(bench):
    (bench.work / "my.input.json").write_text("{}")
    assert bench.run("toy counter | toy doubler | toy summer --resume --checkpoint-dir .").code == 0
    (bench.work / "checkpoint.json").write_text("mine")
    assert bench.run("toy counter | toy doubler | toy summer --resume --checkpoint-dir .").code == 1

    assert bench.files() == ["checkpoint.json", "my.input.json", "sums.json"]
    assert (bench.work / "checkpoint.json").read_text() == "mine"
