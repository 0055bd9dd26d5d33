"""Every command's --help starts with an example, and folds the shared options. scripts/check_help.py runs examples."""

import re
import shlex
from importlib.metadata import distribution
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from o2flow.framework.declaring import pipe
from o2flow.framework.declaring.command import WorkflowCommand
from o2flow.framework.declaring.common_options import SHARED_OPTIONS
from o2flow.framework.declaring.help import FoldedOption
from o2flow.workflows.tool import Tool, tool

SCRIPTS = {script.name: script.load() for script in distribution("o2flow").entry_points}
COMMANDS = SCRIPTS | {
    f"{name} {word}": command
    for name, group in SCRIPTS.items()
    for word, command in getattr(group, "commands", {}).items()
}
SHARED = {f"--{option.name}" for option in SHARED_OPTIONS}
RECO = "o2flow-its-reco-workflow"


def help_of(name, *topic, flag="--help"):
    program, *words = name.split()
    result = CliRunner().invoke(SCRIPTS[program], [*words, flag, *topic], prog_name=program, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def listed(text):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)(?=,|  |$| [A-Z[/])", text, re.MULTILINE))


def calls_in(example):
    """The words of each call of one of our commands, and whether a pipe leads on from it."""
    for call, pipes_on in re.findall(r"(?<![\w/])(o2flow[^|\n&>#]*)(\|?)", example.replace("\\\n", " ")):
        yield shlex.split(call), bool(pipes_on)


def parse(command, words):
    context = command.make_context(words[0], words[1:])
    if isinstance(command, click.Group) and words[1:]:
        parse(command.resolve_command(context, words[1:])[1], words[1:])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    options = ["--output-dir", str(folder / "sample"), "--events", "1", "--ctf", "--tpc-clusters", "1000"]
    assert CliRunner().invoke(SCRIPTS["o2flow-sim"], options).exit_code == 0
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_an_example_of_the_command_whose_options_parse_and_whose_pipes_fit(name, folder, monkeypatch):
    example, _, rest = help_of(name).partition("\n\n")
    assert example.startswith("Example:\n")
    assert name in example
    assert rest.startswith(f"Usage: {name} ")
    assert "Example" not in rest

    monkeypatch.chdir(folder)
    upstream = None
    monkeypatch.setattr(pipe, "read_upstream", lambda *_, **__: upstream)
    for words, pipes_on in calls_in(example):
        if isinstance(command := SCRIPTS[words[0]], WorkflowCommand):
            assert ("--run" in words) != pipes_on
            only_plan = ["--dump-workflow-file", "so-far.json"] if pipes_on else ["--graphviz"]
            result = CliRunner().invoke(command, [word for word in words[1:] if word != "--run"] + only_plan)
            assert result.exit_code == 0, result.output
            upstream = Path("so-far.json").read_text() if pipes_on else None
        else:
            parse(command, words)
            upstream = None


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_option_unless_it_is_folded_and_then_says_where_it_is(name):
    command, short = COMMANDS[name], help_of(name)
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    names = {each: next(spelling for spelling in each.opts if spelling.startswith("--")) for each in options}
    folded = {names[each] for each in options if command.is_folded(each)}

    assert listed(short) - {"--help"} == set(names.values()) - folded
    assert ("\n--help full also lists " in short) == bool(folded)
    assert folded == SHARED or not isinstance(command, WorkflowCommand)
    if folded:
        assert listed(help_of(name, "full")) == listed(short) | folded


def test_the_topics_are_those_of_o2():
    assert help_of(RECO, "short") == help_of(RECO, flag="-h") == help_of(RECO, "--run") == help_of(RECO)
    assert help_of(RECO, flag="--help=full") == help_of(RECO, "full", flag="-h") == help_of(RECO, "full")
    assert listed(help_of(RECO, "executor")) == SHARED
    assert {"--disable-tracking", "--outfile", "--run"} & listed(help_of(RECO, "workflow")) == {
        "--disable-tracking",
        "--run",
    }
    assert {"--tracking-mode", "--outfile", "--run"} & listed(help_of(RECO, "its-tracker")) == {"--tracking-mode"}


def test_a_tool_folds_options_too_and_breaks_no_name_at_a_hyphen():
    @tool(Tool)
    @click.option("--near", help="As " + "--a-long-name-with-hyphens " * 9)
    @click.option("--far", cls=FoldedOption, help="Seldom.")
    def main(near, far):
        click.echo(far)

    short, full = (CliRunner().invoke(main, ["--help", *topic]).output for topic in ([], ["full"]))

    assert listed(full) - listed(short) == {"--far"}
    assert short.count("--a-long-name-with-hyphens") == 9
    assert CliRunner().invoke(main, ["--far", "3"]).output == "3\n"
