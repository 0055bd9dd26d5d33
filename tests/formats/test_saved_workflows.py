"""Saved workflows: today's, and those that release 0.2.0 has written for each of its devices."""

import gzip
import json
from dataclasses import replace
from pathlib import Path
from pipes import shell, succeed
from pkgutil import resolve_name

import pytest

from o2flow.devices.catalogue import CATALOGUE, declare
from o2flow.devices.its.specs import CLUSTER_READER, TRACKER
from o2flow.devices.saved_workflows import from_json
from o2flow.errors import UserError
from o2flow.framework.declaring.merging import configure
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.workflow import Stage, Workflow, to_json
from o2flow.simulation.sample import SimulationOptions, write_sample

HERE = Path(__file__).resolve().parent
# By pipe, what 0.2.0 has printed for it with --dump-workflow.
_STORED = gzip.decompress((HERE / "release-0.2.0/workflows.json.gz").read_bytes()).decode()
OLD = json.loads(_STORED.replace("$EXAMPLES", str(HERE.parents[1] / "examples")))
ITS_PIPE, *_, USERS_PIPE = OLD

MINE = DeviceSpec("mine", "/home/me/mine.py:mine", options=(OptionSpec("table", "path", "A path.", "t\udcff.csv"),))
SAVED = Workflow((CLUSTER_READER, MINE), (Stage("reader", {}, {}, (), {}, ()),))


@pytest.mark.parametrize("pipe", OLD, ids=range(len(OLD)))
def test_an_old_workflow_is_that_of_the_same_commands_today(tmp_path, pipe):
    """But that it keeps the beam type pp, which was the default then."""
    today = from_json(shell(tmp_path, f"{pipe} --dump-workflow").stdout)
    expected = configure(today)
    for options in expected.device_options.values():
        if "beam-type" in options:
            options["beam-type"] = options["beam-type"] or "pp"

    old = from_json(OLD[pipe])

    assert old.devices == today.devices
    assert configure(old) == expected
    assert from_json(to_json(old)) == old
    assert "o2flow.devices" not in to_json(old)


def test_the_old_workflows_have_both_versions_and_every_stable_name_of_that_release():
    devices = [device for text in OLD.values() for device in from_json(text).devices if device.built_in]

    assert {json.loads(text)["version"] for text in OLD.values()} == {2, 3}
    assert len({device.built_in[0] for device in devices} & CATALOGUE.keys()) == 23
    assert all(callable(resolve_name(device.implementation)) for device in devices)


def test_each_declaration_is_in_the_catalogue_under_a_stable_name_of_its_own():
    subjects = [file.parent.name for file in (HERE.parents[1] / "devices").glob("*/specs.py")]
    values = [each for name in subjects for each in vars(resolve_name(f"o2flow.devices.{name}.specs")).values()]
    specs = [each for each in values if isinstance(each, DeviceSpec)]

    assert TRACKER in specs
    for spec in specs:  # one that takes a --dataspec gets its `built_in` with that
        assert declare(spec.built_in) == spec if spec.built_in else declare([spec.name, "*"]).name == spec.name


def test_an_old_workflow_with_users_devices_runs(tmp_path):
    write_sample(tmp_path, SimulationOptions(events=10))
    (tmp_path / "old.json").write_text(OLD[USERS_PIPE])

    succeed(tmp_path, "o2flow-dpl-run --pt-spectrum '--spectrum old.csv' < old.json")
    succeed(tmp_path, USERS_PIPE)

    assert (tmp_path / "old.csv").read_text() == (tmp_path / "pt.csv").read_text()


def test_a_default_that_was_edited_in_an_old_workflow_holds_unless_the_option_was_typed():
    edited = OLD[ITS_PIPE].replace('"default": "pp"', '"default": "PbPb"').replace('"default": -1', '"default": 7')

    options = configure(from_json(to_json(from_json(edited)))).device_options

    assert (options["its-tracker"]["beam-type"], options["its-cluster-reader"]["max-tf"]) == ("PbPb", 2)


def test_a_built_in_device_gets_the_declaration_of_the_release_that_reads_it():
    earlier = replace(TRACKER, implementation="elsewhere:Tracker", options=(), outputs=TRACKER.outputs[:1])

    assert from_json(to_json(Workflow((earlier, MINE)))).devices == (TRACKER, MINE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 4', '"version": 1', "format version 1, .* older than the first release"),
        ('"version": 4', '"version": 5', "format version 5, and this o2flow reads versions 2 to 4"),
        ('"its-cluster-reader"\n', '"its-cluster-raeder"', "no built-in device .* Did you mean its-cluster-reader?"),
        ('"its-cluster-reader"\n', '"its-cluster-reader", "more"', "'more'] declares no built-in device"),
        ('"its-cluster-reader"\n', "", r"in the device its-cluster-reader: \[\] declares no"),
        ('"minimum"', '"minimun"', "in the device mine: `minimun` is none of the keys name, kind"),
        ('"kind": "path"', '"kind": 3', r"in the device mine: Expected `str`, got `int` - at `\$.options\[0\].kind`"),
        ('"key_values"', '"keys"', "in its commands: Object missing required field `key_values`"),
    ],
)
def test_a_fault_is_named(old, new, message):
    with pytest.raises(UserError, match=message):
        from_json(to_json(SAVED).replace(old, new))
