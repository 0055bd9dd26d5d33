"""Two declarations of one device, as when a workflow that an older release has saved meets a fresh command."""

import json
from dataclasses import replace

import pytest

from o2flow.errors import UserError
from o2flow.framework.declaring.merging import check_whole_pipe, configure, extended
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec
from o2flow.framework.declaring.workflow import Stage, Workflow
from o2flow.framework.planning.recorded_settings import first_difference

STAGE = Stage("toy", {}, {}, (), {}, ())
DATA, EXTRA = DataSpec("data", "TOY/DATA/0"), DataSpec("extra", "TOY/EXTRA/0", optional=True)
SIZE = OptionSpec("size", "integer", "How many.", 1)
PLAIN = DeviceSpec("device", "toy:Device", inputs=(DATA,), options=(SIZE,))


def merged(first, second):
    return extended(Workflow((first,)), STAGE, [second]).devices


@pytest.mark.parametrize(
    "more",
    [
        {"inputs": (EXTRA, DATA)},
        {"outputs": (EXTRA,)},
        {"conditions": (ConditionSpec("factor", "TOY/Factor", optional=True),)},
        {"options": (replace(SIZE, help="In other words."), OptionSpec("fast", "flag"))},
    ],
    ids=lambda more: next(iter(more)),
)
def test_the_fuller_declaration_is_kept_in_either_order(more):
    fuller = replace(PLAIN, **more)

    assert merged(PLAIN, fuller) == merged(fuller, PLAIN) == (fuller,)


@pytest.mark.parametrize(
    "change",
    [
        {"implementation": "toy:Other"},
        {"inputs": (DATA, replace(EXTRA, optional=False))},
        {"inputs": (DATA, replace(EXTRA, many=True))},
        {"conditions": (ConditionSpec("factor", "TOY/Factor"),)},
        {"options": (replace(SIZE, default=2),)},
        {"options": (), "outputs": (EXTRA,)},
    ],
)
def test_any_other_difference_leaves_two_devices(change):
    other = replace(PLAIN, **change)

    assert (merged(PLAIN, other), merged(other, PLAIN)) == ((PLAIN, other), (other, PLAIN))


def test_an_older_dump_runs_with_the_fuller_devices_of_fresh_commands(bench):
    bench.run("toy counter --count 2 | toy doubler | toy summer --outfile old --dump-workflow-file saved.json")
    saved = json.loads((bench.work / "saved.json").read_text())
    summer = saved["workflow"][-1]
    summer["inputs"] = [spec for spec in summer["inputs"] if not spec["optional"]]
    summer["options"] = [spec for spec in summer["options"] if spec["name"] == "outfile"]
    (bench.work / "saved.json").write_text(json.dumps(saved))

    run = bench.run("toy lenient < saved.json | toy summer")

    assert "### Devices started: 4" in run.log
    assert [row["odd"] for row in bench.rows("old")] == [None, 1]


def configured(writer, *layouts):
    stages = tuple(replace(STAGE, driver_options={"root-layout": layout} if layout else {}) for layout in layouts)
    workflow = Workflow((replace(PLAIN, obeys_root_layout=writer),), stages)
    return check_whole_pipe(workflow, configure(workflow))


def test_the_root_layout_of_any_command_reaches_the_writers():
    assert configured(True, None).device_options["device"]["root-layout"] == "columns"
    assert configured(True, "o2", None, "o2").device_options["device"]["root-layout"] == "o2"
    assert (configured(True, "o2").accepted, configured(False, "o2").accepted) == ((), ("--root-layout",))
    with pytest.raises(UserError, match="conflicting values for --root-layout: 'o2' on toy and 'columns'"):
        configured(True, "o2", "columns")


def test_a_run_that_has_recorded_no_root_layout_has_written_columns():
    def settings(**options):
        return {"devices": {"writer": options}, "disable-mc": False}

    assert first_difference(settings(), settings(**{"root-layout": "columns"})) is None
    assert first_difference(settings(), settings(**{"root-layout": "o2"})) == "--root-layout was columns, and is now o2"
