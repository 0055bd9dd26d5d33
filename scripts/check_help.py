"""Runs the example with which each command's --help starts, in an empty folder. NAMES choose commands by a part."""

import contextlib
import tempfile
from importlib.metadata import distribution

import click
from example_runner import run_shell


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    commands = {script.name: script.load() for script in distribution("o2flow").entry_points}
    for name, command in list(commands.items()):
        commands |= {f"{name} {word}": each for word, each in getattr(command, "commands", {}).items()}
    chosen = {each.example: name for name, each in commands.items() if any(part in name for part in names or [""])}
    failed = []
    for example, name in chosen.items():
        if "$CCDB_SERVER" in example:
            click.echo(f"{name}: the example needs a server, and is not run")
            continue
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            try:
                run_shell(example)
                click.echo(f"{name}: the example works")
            except ValueError as error:
                click.echo(f"{name}: {error}")
                failed.append(name)
    if failed:
        raise click.ClickException(f"the examples of {', '.join(failed)} have failed")


if __name__ == "__main__":
    main()
