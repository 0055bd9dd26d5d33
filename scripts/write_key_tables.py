"""Writes the tables of docs/tracker-keys.md from the code, by noting each key that the tracker's settings ask for."""

import itertools
import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import click

from o2flow.configs.keys import Keys
from o2flow.configs.loader import load_config
from o2flow.its import settings
from o2flow.its.finding.iterations import STAGES

CHECKOUT = Path(__file__).parents[1]
PAGE, MEANINGS = CHECKOUT / "docs/tracker-keys.md", CHECKOUT / "configs/its_key_meanings.toml"
CASES = list(itertools.product(("pp", "PbPb"), ("sync", "async")))
UNBOUNDED = 1e9

Uses = dict[str, dict[tuple[str, str], dict[str, tuple[str, str]]]]  # by pattern, case and key: default and range


def figure(value: float) -> str:
    return "none" if value >= UNBOUNDED else f"{value:.10g}".replace("-", "−", value < 0)


def note_uses() -> Uses:
    uses: Uses = defaultdict(lambda: defaultdict(dict))

    def note(key: str, default: str, allowed: str) -> None:
        uses[re.sub("|".join(STAGES), "<Stage>", re.sub(r"\[\d+\]", "[]", key))][case][key] = default, allowed

    class NotingKeys(Keys):
        def number(self, key: str, default: float, low: float, high: float) -> float:
            bounds = f"{figure(low)} to {figure(high)}" if high < UNBOUNDED else f"from {figure(low)}"
            note(key, figure(default), bounds if low > -UNBOUNDED else "any")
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

    with mock.patch.object(settings, "Keys", NotingKeys):
        for case in CASES:
            settings.make_settings(case[1], case[0], {})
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


def table(groups: dict[str, dict[str, str]], uses: Uses) -> str:
    """Takes its keys out of `uses`."""
    lines = []
    for group, rows in groups.items():
        lines += ["", f"| `{group}` | Default | Range | Meaning |", "|---|---|---|---|"]
        for names, meaning in rows.items():
            shown, facts = [], set()
            for name in names.split():
                if not (by_case := uses.pop(group + name, None)):
                    raise click.ClickException(f"{MEANINGS.name} has {group}{name}, which the code does not read")
                last_key, (_, allowed) = list(by_case[CASES[0]].items())[-1]
                shown.append("`" + name.replace("[]", f"[0..{last_key.partition('[')[2]}") + "`")
                facts.add((default_of(by_case), allowed))
            ((default, allowed),) = facts
            lines.append(f"| {', '.join(shown)} | {default} | {allowed} | {meaning} |")
    return "\n".join(lines)


def other_keys() -> str:
    config = load_config("its_keys")
    refused = [
        f"`{group}.{name}` (but {value})" for group, of in config["unsupported"].items() for name, value in of.items()
    ]
    accepted = ", ".join(f"`{key}`" for key in config["without_meaning"])
    return (
        f"\n| They are | Keys |\n|---|---|\n| accepted, and logged | {accepted} |\n| refused | {', '.join(refused)} |"
    )


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Fail if the page is out of date, and change nothing.")
def main(check: bool) -> None:
    uses, page = note_uses(), PAGE.read_text(encoding="utf-8")
    tables = {name: table(groups, uses) for name, groups in tomllib.loads(MEANINGS.read_text(encoding="utf-8")).items()}
    if uses:
        raise click.ClickException(f"{MEANINGS.name} lacks {', '.join(uses)}")
    renewed = page
    for name, text in (tables | {"other": other_keys()}).items():
        start = renewed.index(mark := f"<!-- table: {name} -->") + len(mark)
        renewed = f"{renewed[:start]}\n{text}\n\n{renewed[renewed.index('<!-- end of table -->', start) :]}"
    if check and renewed != page:
        raise click.ClickException(f"{PAGE.name} is out of date: run {Path(__file__).name}")
    if not check:
        PAGE.write_text(renewed, encoding="utf-8")


if __name__ == "__main__":
    main()
