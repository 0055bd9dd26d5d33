import json
import re

import pytest


def test_a_saved_workflow_can_be_continued(bench):
    bench.run("toy counter --count 2 | toy doubler | cat > saved.json")
    saved = json.loads((bench.work / "saved.json").read_text())
    assert (saved["version"], [device["name"] for device in saved["workflow"]]) == (4, ["counter", "doubler"])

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
        ("toy counter --pipeline counter:2", "must see every timeframe"),
        ("toy counter --pipeline dobler:2 | toy doubler", "names no device of this workflow (counter, doubler). Did"),
        ("toy counter --pipeline doubler:2 | toy doubler --pipeline doubler:3", "values for the lanes of doubler"),
        ("toy counter --pipeline doubler", "bad pipeline definition. Syntax <processor>:<pipeline>"),
        ("toy counter --pipeline doubler:0", "from 1 to 64 lanes"),
        ("toy counter -g --dump-workflow", "--dump-workflow conflicts with --graphviz"),
        ("toy counter --dump-workflow-file saved --run", "--dump-workflow conflicts with --run"),
        ("toy counter --single-step | toy doubler", "toy-counter: --single-step is not supported"),
        ("toy counter --checkpoint-dir here", "--checkpoint-dir needs --resume"),
        ("toy counter --child-driver 'no-such-profiler -v'", "there is no program 'no-such-profiler'"),
        ("toy counter --environment A", "--environment takes NAME=VALUE"),
        ("toy counter --configFile absent.ini", "absent.ini : config file does not exist!"),
        ("toy counter --condition-backend ccdb", "conditions come from file://DIR, or from http://HOST"),
        ("toy counter | toy calibrated --condition-remap file://a=TOY/Facter", "Did you mean TOY/Factor?"),
        ("""toy counter -t 5 | sed 's/5.0/"soon"/' | o2flow-dpl-run""", "'--timeout' / '-t': 'soon' is not a valid"),
        ("o2flow-dpl-run", "Empty workflow provided while running in batch mode."),
        ("toy counter --configKeyValues A.b=1", "Inexistant ConfigurableParam key: A.b"),
        ("toy counter --configKeyValues HBFUtils.starTime=1", "Did you mean HBFUtils.startTime?"),
        ("toy counter --configKeyValues HBFUtils.runNumber=-1", "must be a whole number"),
        ("toy counter | toy summer", 'TOY/DOUBLED/0 as requested by data processor "summer". Candidates:\n-TOY/REC'),
        ("false | toy counter | toy doubler", "an earlier command has failed, or is misspelt"),
        ("o2flow-no-such-workflow | timeout 60 o2flow-timeframe-reader-workflow", "has failed, or is misspelt"),
        ("toy counter | head -c 2 | toy second-counter", "an earlier command has failed"),
        ("yes | toy counter", "it has more than 16777216 bytes"),
        ("echo hello | toy counter", "stdin holds no workflow"),
        ("toy counter | head -c 200 | toy doubler", "cut short or damaged"),
        ("""echo '{"version": 2, "workflow": [3]}' | toy counter""", "cut short or damaged"),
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


def test_a_dump_runs_as_it_was_saved(bench):
    pipe = "toy counter --count 4 | toy doubler --pipeline doubler:2 | toy summer"
    assert bench.run(f"{pipe} --dump-workflow > a.json; {pipe} --dump-workflow-file b.json").log == ""
    assert bench.files() == ["a.json", "b.json"]
    assert (bench.work / "a.json").read_text() == (bench.work / "b.json").read_text()

    run = bench.run("o2flow-dpl-run -b --summer '--outfile other' < b.json")

    assert "### Devices started: 4" in run.log
    assert len(bench.rows("other")) == 4


def test_the_graph_has_devices_lanes_data_and_conditions(bench):
    pipe = "toy counter | toy calibrated --pipeline doubler:2 | toy summer"

    graph = bench.run(f"{pipe} -g; {pipe} --mermaid graph.mmd").log

    assert graph.startswith("digraph workflow {")
    assert '"doubler" [label="doubler (2 lanes)"];' in graph
    assert '"counter" -> "summer" [label="TOY/RECORDS/0\\nTOY/ODD/0"];' in graph
    assert '"internal-dpl-ccdb-backend" -> "doubler" [label="TOY/Factor", style=dashed];' in graph
    assert 'device1 -->|"TOY/RECORDS/0<br>TOY/ODD/0"| device3' in (bench.work / "graph.mmd").read_text()
    assert bench.files() == ["graph.mmd"]


def test_keys_come_from_files_and_the_command_line_wins(bench):
    (bench.work / "digits.ini").write_text("[HBFUtils]\nnHBFPerTF=32\nrunNumber=1\n[Digitizer]\nnoise=3\n")
    (bench.work / "keys.json").write_text('{"HBFUtils": {"runNumber": 2.0, "startTime": "500"}}')
    keys = "--hbfutils-config digits.ini --configFile keys.json --configKeyValues HBFUtils.startTime=1000"

    bench.run(f"toy counter --count 2 {keys} | toy doubler | toy summer")

    assert bench.rows()[1]["timing"] == [1, 32, 2, 1003]


def test_a_child_driver_and_an_environment_reach_the_devices_of_their_command(bench):
    (bench.root / "wrapper").write_text('#!/bin/sh\necho "wrapped with $GPU"\n"$@"\n')
    (bench.root / "wrapper").chmod(0o755)
    options = "--pipeline doubler:2 --child-driver ../wrapper --environment 'GPU=card{timeslice0}'"

    run = bench.run(f"toy counter | toy doubler {options} | toy summer")

    assert run.code == 0, run.log
    assert sorted(re.findall(r":(\w+)\]: wrapped with (.*)", run.log)) == [
        ("doubler_t0", "card0"),
        ("doubler_t1", "card1"),
    ]


def test_quiet_leaves_the_drivers_lines_and_the_cause(bench):
    run = bench.run("toy counter -q | toy doubler --fault bad-input@1 | toy summer")

    assert "]: [" not in run.log
    assert "gave up: toy input is bad" in run.log
