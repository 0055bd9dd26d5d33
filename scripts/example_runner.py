"""Runs the examples of a Markdown page, for check_docs.py and check_release.py."""

import contextlib
import io
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import click

_LANGUAGES = r"sh|python|(?<=\.C -->\n```)cpp"  # C++ only where it must be the text of a ROOT macro
EXAMPLE = re.compile(rf"^(?:<!-- ([^\n]*) -->\n)?```({_LANGUAGES})\n(.*?)^```", re.DOTALL | re.MULTILINE)
ON_THE_CPU = {"--gpu-device cuda": "--gpu-device cpu", 'device="cuda"': 'device="cpu"', " --verify": ""}


def run_shell(code: str) -> str:
    """Into a file, as on a terminal: with a pipe for stdout, a workflow without --run would not run."""
    with tempfile.TemporaryFile("w+") as log:
        script = f'{code}\nfor job in $(jobs -p); do wait "$job"; done'
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        exit_code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=300).returncode
        log.seek(0)
        if exit_code:
            raise ValueError(f"it has exited with {exit_code}:\n{log.read()[-3000:]}")
        return log.read()


def check_options(code: str) -> None:
    subprocess.run(["bash", "-n", "-c", code], check=True)
    scripts = distribution("o2flow").entry_points
    for name, arguments in re.findall(r"(?<![\w/])(o2flow[\w-]*)([^|\n#]*)", re.sub(r'\\\n|"[^"]*"', " ", code)):
        command = scripts[name].load()
        commands = (command, *getattr(command, "commands", {}).values())
        known = {spelling for each in commands for option in each.params for spelling in option.opts}
        if unknown := set(re.findall(r"(?<=\s)--?[A-Za-z][\w-]*", arguments)) - known - {"-h", "--help"}:
            raise ValueError(f"{name} has no {', '.join(unknown)}")


def check_example(mark: str, language: str, code: str, variables: dict[str, object], sample: Path) -> None:
    if mark.startswith("file: "):
        if code != (sample / mark.removeprefix("file: ")).read_text(encoding="utf-8"):
            raise ValueError("it differs from its file")
    elif language == "python":
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, variables)
    elif mark.startswith("not run: "):
        check_options(code)
    else:
        run_shell(code)


def run_examples(sample: Path, has_gpu: bool, name: str, text: str) -> str:
    """Runs the page `name` in a copy of `sample`, which has examples/ too, and returns a line that counts them."""
    variables = {"__name__": "example"}
    examples = EXAMPLE.findall(text)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(sample, scratch, symlinks=True, dirs_exist_ok=True)
        for mark, language, code in examples:
            for old, new in () if has_gpu else ON_THE_CPU.items():
                code = code.replace(old, new)
            try:
                check_example(mark, language, code, variables, sample)
            except Exception as error:
                raise click.ClickException(f"in {name}, this has failed:\n{code}{error!s}") from error
    not_run = sum(mark.startswith("not run") for mark, *_ in examples)
    return f"{name}: {len(examples) - not_run} examples work, and {not_run} are not run"
