import json

import pytest


def test_a_saved_workflow_can_be_continued(bench):
    bench.run("toy counter --count 2 | toy doubler | cat > saved.json")
    saved = json.loads((bench.work / "saved.json").read_text())
    assert (saved["version"], [device["name"] for device in saved["workflow"]]) == (1, ["counter", "doubler"])

    run = bench.run("toy summer -b --run -b < saved.json | cat")

    assert "### Devices started: 3" in run.log
    assert len(bench.rows()) == 2


def test_a_device_from_two_commands_runs_once_with_the_options_of_both(bench):
    run = bench.run("toy counter --count 1 | toy counter --size 7 | toy doubler | toy summer")

    assert "### Devices started: 3" in run.log
    assert [row["sums"] for row in bench.rows()] == [[7, 14]]


def test_quoted_options_reach_their_device_from_any_stage_and_win(bench):
    run = bench.run(
        """toy counter --count 9 --summer "--outfile 'my sums' --severity info" --severity error |"""
        """toy doubler | toy summer --counter=--count=1"""
    )

    assert len(bench.rows("my sums")) == 1
    assert [line.split("] ")[-1] for line in run.log.splitlines()] == ["wrote 0"]


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        ("toy counter --cuont 2 | toy doubler | toy summer", "unrecognised option '--cuont'. Did you mean --count?"),
        ("toy counter --bacth --run", "unrecognised option '--bacth'. Did you mean --batch?"),
        ("toy counter --bacth --count=2", "Did you mean --batch?"),
        ("toy counter --count many", "'many' is not a valid integer"),
        ("toy counter --delay nan", "--delay must be finite"),
        ("toy counter --dobler '--pause 1' | toy doubler", "Did you mean --doubler?"),
        ("toy counter --counter '--siez 1'", "unrecognised option '--siez'. Did you mean --size?"),
        ("toy counter --counter '--size \"1'", "No closing quotation"),
        ("toy counter --severity info | toy doubler --severity debug", "conflicting values for --severity"),
        ("toy counter --count 1 | toy counter --count 2", "conflicting values for counter's --count"),
        ("toy counter --pipeline counter:2", "--pipeline counter:2 is not supported"),
        ("toy counter -g", "--graphviz is not supported"),
        ("toy counter --condition-backend http://localhost:1", "http://localhost:1 is not supported"),
        ("toy counter --configKeyValues A.b=1", "Inexistant ConfigurableParam key: A.b"),
        ("toy counter --configKeyValues HBFUtils.starTime=1", "Did you mean HBFUtils.startTime?"),
        ("toy counter --configKeyValues HBFUtils.runNumber=-1", "must be a whole number"),
        ("toy counter | toy summer", 'TOY/DOUBLED/0 as requested by data processor "summer". Candidates:\n-TOY/REC'),
        ("false | toy doubler | toy summer", "has an earlier command failed?"),
        ("echo hello | toy counter", "stdin holds no workflow"),
        ("toy counter | head -c 200 | toy doubler", "cut short or damaged"),
        ("""echo '{"version": 1, "workflow": [3]}' | toy counter""", "cut short or damaged"),
        ("""echo '{"version": 99}' | toy counter""", "format version 99"),
    ],
)
def test_a_bad_pipe_fails_with_one_message_before_anything_starts(bench, pipe, message):
    run = bench.run(pipe)

    assert run.code == 1
    assert message in run.log
    assert run.log.count("[ERROR]") == 1
    assert "Starting" not in run.log
    assert "Traceback" not in run.log
    assert bench.files() == []


def test_options_that_ask_for_what_happens_anyway_are_accepted(bench):
    run = bench.run(
        "toy counter -b --error-policy quit --hbfutils-config none --shm-segment-size 1 --size 100000 "
        "--condition-backend file://ccdb | toy doubler --shm-segment-size 9000000 --condition-backend file://./ccdb/"
    )

    assert run.code == 0, run.log
