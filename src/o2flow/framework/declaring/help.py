"""The layout of every command's --help: an example, the command's own options, and one line for the folded ones."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import click

SHORT, FULL = "short", "full"
_EXAMPLE = re.compile(r"\n\nExample:\n((?: .*\n?)+)")
_TIED_HYPHEN = "\N{NON-BREAKING HYPHEN}"
_NOISE = re.compile(r'  \[(default: ""|x>=?[-\d.]+)\]$|; x>=?[-\d.]+(?=\]$)')
_VALUE_NAMES = {"INTEGER RANGE": "N", "INTEGER": "N", "FLOAT RANGE": "X", "FLOAT": "X"}


class FoldedOption(click.Option):
    """As the `cls` of an option, which then only --help full lists."""


class ExplainedCommand(click.Command):
    """Its docstring's paragraph `Example:` has indented lines for a shell, which must work in an empty folder.

    A command with folded options names them in `folded_title`, so that it completes "--help full also lists …".
    """

    folded_title = "the options that are seldom needed"

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        text = inspect.cleandoc(self.help or "")
        self.example = textwrap.dedent("".join(_EXAMPLE.findall(text))).strip()
        self.help = _EXAMPLE.sub("\n", text).strip()
        self._topic = SHORT

    def is_folded(self, option: click.Parameter) -> bool:
        return isinstance(option, FoldedOption)

    def sections_on(self, topic: str, options: Sequence[click.Parameter]) -> dict[str, list[click.Parameter]]:
        """By their titles, the options that --help TOPIC lists."""
        own = {"Options": [option for option in options if not self.is_folded(option)]}
        folded = {self.folded_title[0].upper() + self.folded_title[1:]: [*filter(self.is_folded, options)]}
        return own | folded if topic == FULL else own

    def get_short_help_str(self, limit: int = 0) -> str:
        """The whole first sentence, which a list of commands wraps."""
        return super().get_short_help_str(sys.maxsize)

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        return self._help_with_topic if any(map(self.is_folded, self.params)) else super().get_help_option(ctx)

    def get_help(self, ctx: click.Context) -> str:
        formatter = _Formatter(width=ctx.terminal_width, max_width=ctx.max_content_width)
        if self.example:
            formatter.write(f"Example:\n{textwrap.indent(self.example, '  ')}\n\n")
        self.format_help(ctx, formatter)
        return formatter.getvalue().replace(_TIED_HYPHEN, "-").rstrip("\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        all_options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for title, options in self.sections_on(self._topic, all_options).items():
            if records := [_brief(*record) for option in options if (record := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(sorted(records, key=lambda record: not record[1].startswith("Required")))
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)
        if self._topic != FULL and any(map(self.is_folded, self.params)):
            formatter.write(f"\n--help {FULL} also lists {self.folded_title}.\n")

    @cached_property
    def _help_with_topic(self) -> click.Option:
        def show(ctx: click.Context, _: click.Parameter, topic: str | None) -> None:
            if topic is not None and not ctx.resilient_parsing:
                self._topic = topic
                text = ctx.get_help()
                self._topic = SHORT
                click.echo(text)
                ctx.exit()

        return click.Option(
            ["-h", "--help"],
            is_flag=False,
            flag_value=SHORT,
            metavar=f"[{FULL}]",
            is_eager=True,
            expose_value=False,
            callback=show,
            help="Show this message and exit.",
        )


class _Formatter(click.HelpFormatter):
    """Breaks no line at a hyphen, so that the names of options and commands stay whole."""

    def write_text(self, text: str) -> None:
        super().write_text(text.replace("-", _TIED_HYPHEN))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 26, col_spacing: int = 2) -> None:
        super().write_dl([(term, text.replace("-", _TIED_HYPHEN)) for term, text in rows], col_max, col_spacing)


def _brief(term: str, text: str) -> tuple[str, str]:
    """Without lower bounds and empty defaults."""
    return re.sub(f" ({'|'.join(_VALUE_NAMES)})$", lambda name: f" {_VALUE_NAMES[name[1]]}", term), _NOISE.sub("", text)
