"""Writes the tables of docs/reference/commands.md and keys.md from the commands and the code that reads the keys."""

import inspect
import itertools
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import click

from o2flow.barrel.primary import settings as primary_settings
from o2flow.barrel.v0 import settings as v0_settings
from o2flow.configs.keys import KEY_TABLES, Keys, key_table
from o2flow.configs.loader import load_config
from o2flow.devices.o2_vocabulary import option_table as o2_options
from o2flow.devices.o2_vocabulary import options_in
from o2flow.framework.declaring.command import WorkflowCommand
from o2flow.framework.declaring.common_options import SHARED_OPTIONS
from o2flow.framework.declaring.options import SpecOption
from o2flow.its import settings as its_settings
from o2flow.its.clustering import settings as clusterer_settings
from o2flow.its.finding.iterations import STAGES
from o2flow.tpc import settings as tpc_settings
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.tpc.tracking import correction_settings
from o2flow.tpc.tracking.correction_settings import LUMI_DEFAULTS, LUMI_GROUP, OFFSET_KEY, VELOCITY_KEY, Mode, Rate

DOCS = Path(__file__).parents[1] / "docs"
MEANINGS = DOCS / "key_meanings.toml"
CASES = list(itertools.product(("pp", "PbPb"), ("sync", "async")))
UNBOUNDED = 1e9
KINDS = ("accepted", "refused")
LONGEST_OPEN_LIST = 30
# These are read only if they are given.
TPC_CALIBRATION = dict.fromkeys((VELOCITY_KEY, OFFSET_KEY, *(f"{LUMI_GROUP}.{name}" for name in LUMI_DEFAULTS)), "2.5")

Uses = dict[str, dict[tuple[str, str], dict[str, tuple[str, str]]]]  # by pattern, case and key: default and range


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def markdown(help_text: str) -> str:
    escaped = re.sub(r"[\\*|[]", r"\\\g<0>", " ".join(help_text.split())).replace("<", "&lt;")
    return re.sub(r"(?<!\S)--\w[\w-]*", r"`\g<0>`", escaped)


def option_row(option: click.Option, context: click.Context) -> list[str]:
    value = "" if option.is_flag else " " + option.make_metavar(context).replace("|", ",").removesuffix(" RANGE")
    meaning, _, described_default = (option.help or "").removesuffix("]").partition("  [default: ")
    extra = option.get_help_extra(context)
    default = "required" if option.required else described_default or extra.get("default", "")
    variable = f" Also `{option.envvar}`." if option.envvar else ""
    return [f"`{', '.join(option.opts)}{value}`", markdown(default), markdown(meaning) + variable]


def option_table(options: Iterable[click.Parameter], context: click.Context) -> str:
    listed = [each for each in options if isinstance(each, click.Option) and not each.hidden and each.name != "version"]
    return table(["Option", "Default", "Meaning"], (option_row(each, context) for each in listed)) if listed else ""


def command_parts(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command, info_name=name, show_default=True)
    yield f"### {name}"
    if any(isinstance(each, click.Argument) for each in command.params):
        yield f"`{' '.join([name, *command.collect_usage_pieces(context)])}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield f"```{paragraph[1:]}\n```" if paragraph.startswith("\b") else markdown(paragraph)
    if example := getattr(command, "example", ""):
        yield f"<!-- not run: scripts/check_help.py runs it -->\n```sh\n{example}\n```"
    yield option_table((each for each in command.params if getattr(each, "spec", None) not in SHARED_OPTIONS), context)
    for subname, subcommand in getattr(command, "commands", {}).items():
        yield from command_parts(f"{name} {subname}", subcommand)


def words(names: Iterable[str]) -> str:
    return "`" + "`, `".join(names) + "`"


def other_options(kind: str, workflows: dict[str, WorkflowCommand]) -> str:
    rows = []
    for entry in o2_options()[kind]:
        options = options_in(entry, kind == "refused")
        devices = set(entry.get("devices", "").split())
        commands = [name for name, command in workflows.items() if devices & {each.name for each in command.devices}]
        where = ", ".join(name.removeprefix("o2flow-").removesuffix("-workflow") for name in commands) or "all"
        names = (f"--{each.name}{' ' * bool(each.choices)}{','.join(each.choices)}" for each in options)
        rows.append((where, words(names), markdown(sentence(entry["why"]))))
    return table(["Commands", "Options", "Why"], rows)


def sentence(reason: str) -> str:
    capital = reason if reason.startswith(("o2flow", "GPU")) else reason[0].upper() + reason[1:]
    return capital.removesuffix(".") + "."


def command_tables() -> dict[str, str]:
    commands = {
        script.name: script.load()
        for script in sorted(distribution("o2flow").entry_points, key=lambda script: script.name)
    }
    workflows = {name: command for name, command in commands.items() if isinstance(command, WorkflowCommand)}
    tools = {name: command for name, command in commands.items() if name not in workflows}
    tables = {
        kind: "\n\n".join(part for name in chosen for part in command_parts(name, chosen[name]) if part)
        for kind, chosen in (("workflows", workflows), ("tools", tools))
    }
    common = option_table(map(SpecOption, SHARED_OPTIONS), click.Context(commands["o2flow"]))
    return tables | {"common options": common} | {kind: other_options(kind, workflows) for kind in KINDS}


def figure(value: float) -> str:
    return "none" if value >= UNBOUNDED or value == NOT_RECORDED else f"{value:.10g}".replace("-", "−", value < 0)


def note_uses() -> Uses:
    uses: Uses = defaultdict(lambda: defaultdict(dict))

    def note(key: str, default: str, allowed: str) -> None:
        uses[re.sub("|".join(STAGES), "<Stage>", re.sub(r"\[\d+\]", "[]", key))][case][key] = default, allowed

    class NotingKeys(Keys):
        def number(self, key: str, default: float, low: float, high: float) -> float:
            bounds = f"{figure(low)} to {figure(high)}" if high < UNBOUNDED else f"from {figure(low)}"
            is_of_conditions = key.startswith((its_settings.READOUT, *TPC_CALIBRATION))
            shown = "" if is_of_conditions else figure(default)
            note(key, shown, bounds if low > -UNBOUNDED else "any")
            return super().number(key, default, low, high)

        def positive(self, key: str, default: float = 0) -> float:
            value = super().positive(key, default)
            note(key, figure(default) if default else "off", "positive")
            return value

        def flag(self, key: str, default: bool = False) -> bool:
            note(key, str(default).lower(), "")
            return super().flag(key, default)

        def choice(self, key: str, choices: Sequence[str]) -> str | None:
            note(key, "", ", ".join(choices).lower())
            return super().choice(key, choices)

    with ExitStack() as patches:
        of_tpc = (tpc_settings, correction_settings)
        for module in (its_settings, clusterer_settings, *of_tpc, primary_settings, v0_settings):
            patches.enter_context(mock.patch.object(module, "Keys", NotingKeys))
        for case in CASES:
            its_settings.make_settings(case[1], case[0], {})
            clusterer_settings.clusterer_settings({})
            tpc_settings.make_settings(None, {})
            tpc_settings.tracking_settings({})
            correction_settings.make_correction_settings(TPC_CALIBRATION, Rate.NONE, Mode.LINEAR, False, None)
            primary_settings.primary_settings({})
            v0_settings.v0_settings({})
    return uses


def default_of(by_case: dict[tuple[str, str], dict[str, tuple[str, str]]]) -> str:
    """One value, or one for each beam type or mode that differs."""
    texts = {}
    for case, keys in by_case.items():
        values = [default for default, _ in keys.values()]
        texts[case] = ", ".join(values) if len(set(values)) > 1 else values[0]
    for label in (lambda _: "", lambda case: case[0], lambda case: case[1], " ".join):
        labelled = dict.fromkeys((label(case), text) for case, text in texts.items())
        if len(labelled) == len(dict(labelled.keys())):
            break
    return "; ".join(f"{name} {text}".strip() for name, text in labelled)


def key_rows(group: str, meanings: dict[str, str], uses: Uses) -> Iterator[list[str]]:
    """Takes its keys out of `uses`."""
    for names, meaning in meanings.items():
        shown, facts = [], set()
        for name in names.split():
            if not (by_case := uses.pop(group + name, None)):
                raise click.ClickException(f"{MEANINGS.name} has {group}{name}, which the code does not read")
            last_key, (_, allowed) = list(by_case[CASES[0]].items())[-1]
            shown.append("`" + name.replace("[]", f"[0..{last_key.partition('[')[2]}") + "`")
            facts.add((default_of(by_case), allowed))
        ((default, allowed),) = facts
        yield [", ".join(shown), default, allowed, meaning]


def other_keys(kind: str) -> str:
    """A list for each entry. The long ones are folded."""
    parts = []
    for entry in (entry for name in KEY_TABLES for entry in load_config(name).get(kind, ())):
        groups = {group: names.split() for group, names in entry.items() if group != "why"}
        lines = [f"- `{group}.`: {'all keys' if names == ['*'] else words(names)}" for group, names in groups.items()]
        why, count = markdown(sentence(entry["why"])), sum(map(len, groups.values()))
        if count > LONGEST_OPEN_LIST:
            shown = "\n".join(f"<p><b>{group}.</b> {' '.join(names)}</p>" for group, names in groups.items())
            parts.append(f"{why}\n\n<details><summary>The keys of {', '.join(groups)}</summary>\n{shown}\n</details>")
        else:
            parts.append("\n".join([why, "", *lines]))
    return "\n\n".join(parts)


def check_obeyed(uses: Uses) -> None:
    """The tables' lists tell a key whose device a pipe lacks from a typo."""
    read = {re.sub(r"\[\d+\]", "[]", key) for cases in uses.values() for keys in cases.values() for key in keys}
    keys = key_table(*KEY_TABLES)
    if wrong := (read ^ keys.obeyed) | (read & {*keys.accepted, *keys.refused, *keys.refused_in_tracking}):
        raise click.ClickException(f"configs/*_keys.toml and the code disagree on {', '.join(sorted(wrong))}")


def key_tables() -> dict[str, str]:
    check_obeyed(uses := note_uses())
    tables = {
        name: "\n\n".join(
            table([f"`{group}`", "Default", "Range", "Meaning"], key_rows(group, meanings, uses))
            for group, meanings in groups.items()
        )
        for name, groups in tomllib.loads(MEANINGS.read_text(encoding="utf-8")).items()
    }
    if uses:
        raise click.ClickException(f"{MEANINGS.name} lacks {', '.join(uses)}")
    return tables | {kind: other_keys(kind) for kind in (*KINDS, "refused_in_tracking")}


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Fail if a page is out of date, and change nothing.")
def main(check: bool) -> None:
    for page, tables in {"commands.md": command_tables(), "keys.md": key_tables()}.items():
        path = DOCS / "reference" / page
        renewed = text = path.read_text(encoding="utf-8")
        for name, content in tables.items():
            start = renewed.index(mark := f"<!-- table: {name} -->") + len(mark)
            renewed = f"{renewed[:start]}\n\n{content}\n\n{renewed[renewed.index('<!-- end of table -->', start) :]}"
        if check and renewed != text:
            raise click.ClickException(f"{page} is out of date: run scripts/{Path(__file__).name}")
        if not check:
            path.write_text(renewed, encoding="utf-8")


if __name__ == "__main__":
    main()
