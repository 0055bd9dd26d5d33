"""Holds the installed o2flow to its two promises, against the last release.

\b
1. The examples of the release's manual run, on a sample that the release has written.
2. Each kind of file in the release's files.md is written by the release, and opens whole.

The release is built from the git history into build/releases/, once. NAMES chooses among the pages (such as farm.md)
and the checks of release_files.py (such as checkpoint).
"""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy
import release_files
from example_runner import run_examples

RELEASE = "aff91a8"

CHECKOUT = Path(__file__).resolve().parents[1]
FOR_DEVELOPERS = "development.md"  # its examples use private modules, of which nothing is promised


def build(commit: str) -> Path:
    """Returns a folder that has the release's files in source/, and its commands in bin/."""
    folder = CHECKOUT / "build/releases" / commit
    if (folder / "bin/o2flow").exists():
        return folder
    venv.create(folder, clear=True, symlinks=True)
    (source := folder / "source").mkdir()
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], stdout=subprocess.PIPE)
    if archive.returncode:
        raise click.ClickException(f"the git history lacks {commit}: in a shallow clone, run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    # It borrows our dependencies where they suit it. Its samples are small, so an optimised build would not pay.
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(str(Path(numpy.__file__).parents[1]))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--config-settings=cmake.build-type=None", f"{source}[farm,parquet]"], check=True)
    return folder


def check_page(sample: Path, page: Path) -> str:
    return run_examples(sample, False, page.name, page.read_text(encoding="utf-8"))


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--release", "commit", default=RELEASE, show_default=True, help="The release's commit.")
@click.option("--jobs", default=2, show_default=True, help="Pages and checks at a time.")
def main(names: tuple[str, ...], commit: str, jobs: int) -> None:
    release = release_files.Release(build(commit))
    (files_page,) = release.source.glob("docs/**/files.md")
    kinds = release_files.kinds_of(files_page.read_text(encoding="utf-8"))
    if lacking := kinds.difference(*release_files.CHECKS.values()):
        raise click.ClickException(f"release_files.py has no check for {', '.join(sorted(lacking))}")
    newer = release_files.kinds_of((CHECKOUT / "docs/reference/files.md").read_text(encoding="utf-8")) - kinds
    due = [check for check, own in release_files.CHECKS.items() if not newer.issuperset(own)]
    pages = [release.source / "README.md", *sorted(release.source.glob("docs/**/*.md"))]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(jobs) as pool:
        sample, stored = Path(folder, "sample"), Path(folder, "stored")
        checks = [(each.__name__, partial(release_files.run, each, release, stored)) for each in due]
        checks += [(page.name, partial(check_page, sample, page)) for page in pages if page.name != FOR_DEVELOPERS]
        if unknown := set(names) - {name for name, _ in checks}:
            raise click.UsageError(f"there is no page or check {', '.join(unknown)}")
        release_files.write_samples(release, sample, stored)
        failures = 0
        for name, outcome in [(name, pool.submit(check)) for name, check in checks if not names or name in names]:
            error = outcome.exception()
            failures += error is not None
            click.echo(f"FAILED {name}: {error.__cause__ or error}" if error else outcome.result())
    if failures:
        raise click.ClickException(f"{failures} of the pages and checks have failed against {commit}")


if __name__ == "__main__":
    main()
